# Times mgcv on the fits that null_fits.py saved: Rscript time_mgcv.R FOLDER gam|bam|bam_discrete
# Prints "ready", waits for a line, makes each fit once, and prints the time taken as JSON.
# Only the fit is timed, under default convergence settings; the statistic is left out.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
cells <- read.csv(file.path(arguments[1], "cells.csv"))
cells <- split(cells, cells$fit)
knots <- unname(as.matrix(read.csv(file.path(arguments[1], "knots.csv"))))
k <- ncol(knots)
model <- y ~ s(time, k = k, bs = "cr") + offset(log_size)
fitter <- switch(arguments[2],
  gam = function(data, knots) gam(model, nb(), data, knots = knots, method = "REML"),
  bam = function(data, knots) bam(model, nb(), data, knots = knots),
  bam_discrete = function(data, knots) bam(model, nb(), data, knots = knots, discrete = TRUE)
)
# bam sometimes stops with an error; such a fit counts for the time that it took.
fit <- function(i) try(suppressWarnings(fitter(cells[[i]], list(time = knots[i, ]))), silent = TRUE)

for (warm_up in 1:2) fit(1)  # R loads and compiles code on its first two calls.
cat("ready\n")
invisible(readLines("stdin", 1))
used <- system.time(for (i in seq_along(cells)) fit(i), gcFirst = FALSE)
cat(sprintf(
  '{"fits": %d, "cpu_seconds": %f, "wall_seconds": %f, "version": "%s"}\n', length(cells),
  used[["user.self"]] + used[["sys.self"]], used[["elapsed"]], packageDescription("mgcv")$Version
))
