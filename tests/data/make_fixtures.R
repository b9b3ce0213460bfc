# Simulates counts and records mgcv's fits to them: Rscript tests/data/make_fixtures.R tests/data
suppressMessages(library(mgcv))
folder <- commandArgs(trailingOnly = TRUE)[1]
save_table <- function(table, name) {
  write.csv(table, file.path(folder, name), row.names = FALSE, quote = FALSE)
}

set.seed(1)
n <- 200
time <- rbeta(n, 1.2, 1.5)
time <- round((time - min(time)) / diff(range(time)), 6)
size <- round(exp(rnorm(n, 0, 0.4)), 4)
shapes <- list(
  flat = 0 * time,
  line = 1.2 * (time - 0.5),
  bend = 2 * (time - 0.4)^2,
  peak = 1.5 * exp(-((time - 0.45) / 0.15)^2) - 0.5,
  switch = 2.5 * plogis(20 * (time - 0.6)) - 1,
  wave = 0.6 * sin(3 * pi * time)
)
noises <- list(  # mean and theta
  sparse = c(0.4, 1), usual = c(5, 2), poisson = c(8, Inf), deep = c(2000, 0.4)
)
counts <- list()
for (shape in names(shapes)) for (noise in names(noises)) {
  mu <- noises[[noise]][1] * size * exp(shapes[[shape]])
  theta <- noises[[noise]][2]
  y <- if (is.finite(theta)) rnbinom(n, mu = mu, size = theta) else rpois(n, mu)
  counts[[paste(shape, noise, sep = "_")]] <- y
}
save_table(data.frame(time, size, counts), "simulated.csv")

fit_gene <- function(gene, k, log_size) {
  y <- counts[[gene]]
  fit <- gam(
    y ~ s(time, k = k, bs = "cr") + offset(log_size),
    family = nb(), method = "REML", knots = list(time = seq(0, 1, length.out = k)),
    control = gam.control(epsilon = 1e-11, newton = list(conv.tol = 1e-10))
  )
  rank <- min(k - 1, sum(fit$edf1[-1]))
  test <- mgcv:::testStat(coef(fit)[-1], model.matrix(fit)[, -1], fit$Vp[-1, -1], rank)
  eta <- predict(fit, data.frame(time = 0:4 / 4, log_size = 0))
  values <- c(
    statistic = test$stat, rank = rank, edf = sum(fit$edf), theta = fit$family$getTheta(TRUE),
    reml = unname(fit$gcv.ubre), p_fixed = summary(fit)$s.pv,
    setNames(eta, paste0("eta_", 0:4 * 25))
  )
  data.frame(gene, t(signif(values, 10)))
}
fit_all <- function(k, log_size) do.call(rbind, lapply(names(counts), fit_gene, k, log_size))

save_table(fit_all(6, 0 * size), "mgcv_k6.csv")
for (k in c(3, 6, 10, 20)) save_table(fit_all(k, log(size)), sprintf("mgcv_k%d_offset.csv", k))
writeLines(
  c(R.version.string, paste("mgcv", packageDescription("mgcv")$Version)),
  file.path(folder, "versions.txt")
)
