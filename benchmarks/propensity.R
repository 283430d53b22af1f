# The glmnet side of propensity.py, run in a folder of binary doubles. Arguments: the L1 ratio and the tolerance.
suppressMessages(library(glmnet))
arguments <- as.numeric(commandArgs(trailingOnly = TRUE))
doubles <- function(name) readBin(name, "double", file.size(name) / 8)

y <- doubles("y")
p <- doubles("p")
x <- sparseMatrix(i = doubles("i"), p = p, x = doubles("x"), dims = c(length(y), length(p) - 1), index1 = FALSE)
lambda <- doubles("lambda")
fit_path <- function(lambda) {
  glmnet(x, y, "binomial", alpha = arguments[1], lambda = lambda, standardize = FALSE,
         control = list(thresh = arguments[2]))
}

invisible(fit_path(lambda[1:2]))  # loads what the first call needs
seconds <- sum(system.time(fit <- fit_path(lambda))[c("user.self", "sys.self")])
writeBin(c(seconds, as.vector(coef(fit))), "result")
