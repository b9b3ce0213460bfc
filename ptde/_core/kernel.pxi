# The kernel: fit one block of genes, one in each vector lane, to one design.
# setup.py compiles this file for each instruction set, in single and in double precision.

from libc.math cimport INFINITY, M_PI, NAN, log
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from ptde._core.elementary cimport clip, log1pmx, log_less, reciprocal, vexp, vlog, vlog1p
from ptde._core.task cimport (
    COEFFICIENTS, CRITERION, DISPERSION, EDF, FIXED_MINUS, FIXED_PLUS, FROM_ROUGH, FROM_SCAN,
    GAUSSIAN, LOG_LIKELIHOOD, MAX_SMOOTH, MEAN, PASSES, RANK, SMOOTHING, STATISTIC,
    Block, Cells, Control, Design, Kernel, Search,
)
from ptde._core.vector cimport (
    LANES, SINGLE, any_lane, less, mask, real, splat, vabs, vec, vmax, vmin, vsqrt, where,
)

include "state.pxi"
include "algebra.pxi"
include "moments.pxi"
include "family.pxi"
include "dispersion.pxi"
include "cells.pxi"
include "smoothing.pxi"
include "statistic.pxi"
include "solver.pxi"


cdef vec read(const Block* block, int field) noexcept nogil:
    cdef vec x = splat(0)
    cdef int lane
    for lane in range(LANES):
        (<real*>&x)[lane] = block.start[min(lane, block.n_genes - 1) * block.start_stride + field]
    return x


cdef int write(const Block* block, int field, vec x) noexcept nogil:
    cdef int lane
    for lane in range(block.n_genes):
        if block.wanted >> lane & 1:
            block.records[lane * block.record_stride + field] = (<real*>&x)[lane]
    return field + 1


cdef void begin(State* s) noexcept nogil:
    """Start from the gene's flat fit."""
    cdef int j, levels = s.cells.n_levels
    cdef vec wanted = splat(0)
    s.y = <const vec*>s.block.values
    s.p = s.cells.n_covariates + s.design.n_smooth
    s.n_free = s.p - s.design.n_penalised
    s.weighted = s.cells.weight != NULL
    for j in range(LANES):
        (<real*>&wanted)[j] = s.block.wanted >> j & 1
    s.active = less(splat(0), wanted)
    for j in range(levels):
        s.intercept[j] = read(s.block, COEFFICIENTS + j)
    zero(s.beta, s.p)
    zero(s.covariance, s.p * s.p)
    for j in range(s.cells.n_covariates):
        s.beta[j] = read(s.block, COEFFICIENTS + levels + j)
    # The floor stands for the Poisson limit: below it φ has no effect that the precision shows.
    s.mean_value = read(s.block, MEAN)
    s.phi_floor = splat(2e-4 if SINGLE else 1e-8) / (s.mean_value + splat(0.01))
    s.phi = vmax(read(s.block, DISPERSION), s.phi_floor)
    s.tau = s.passes = s.log_determinant = splat(0)
    s.phi_relaxation = s.tau_relaxation = Relaxation(splat(0), factor=splat(1), radius=splat(3))


cdef void report(State* s, vec rank, vec noise) noexcept nogil:
    cdef const Block* block = s.block
    cdef const vec* penalised = s.beta + s.n_free
    cdef vec penalty = dot(penalised, penalised, s.design.n_penalised) / (s.tau * noise + tiny())
    cdef vec cross, fixed = fixed_statistic(s, rank, &cross)
    cdef int j, field = COEFFICIENTS
    write(block, RANK, rank)
    if s.cells.family == GAUSSIAN:
        write(block, DISPERSION, s.phi)
    else:
        write(block, DISPERSION, where(less(1.5 * s.phi_floor, s.phi), s.phi, splat(0)))
    write(block, SMOOTHING, s.tau)
    write(block, LOG_LIKELIHOOD, s.log_likelihood)
    write(block, CRITERION, 0.5 * (penalty + s.log_determinant) - s.log_likelihood)
    write(block, FIXED_PLUS, vmax(splat(0), fixed + cross) / noise)
    write(block, FIXED_MINUS, vmax(splat(0), fixed - cross) / noise)
    write(block, MEAN, s.mean_value)
    write(block, PASSES, s.passes)
    for j in range(s.cells.n_levels):
        field = write(block, field, s.intercept[j])
    for j in range(s.p):
        field = write(block, field, s.beta[j])
    for j in range(s.p * s.p):
        field = write(block, field, s.covariance[j] * noise)
    for j in range(s.p):
        field = write(block, field, s.centre[j])
    write(block, field, s.level_variance[0] * noise)


cdef void fit_block(
    const Cells* cells, const Design* design, const Control* control, const Block* block,
    void* scratch,
) noexcept nogil:
    cdef State* s = <State*>scratch
    cdef vec noise = splat(1), rank, statistic
    lay_out(s, cells)
    s.cells, s.design, s.block = cells, design, block
    begin(s)
    if cells.family == GAUSSIAN:
        fit_gaussian(s)
        noise = s.phi
    else:
        fit_counts(s, control)
    rank = test_rank(s)
    if not control.brief:
        write(block, EDF, effective_df(s))
        report(s, rank, noise)
    statistic = test_statistic(s, rank) / noise
    statistic = where(~s.active & less(statistic, splat(INFINITY)), statistic, splat(NAN))
    write(block, STATISTIC, statistic)


cdef Kernel kernel = Kernel(lanes=LANES, scratch_bytes=scratch_bytes, fit=fit_block)

lanes = LANES
address = <size_t>&kernel
