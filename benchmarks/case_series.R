# The gnm side of case_series.py, run in a folder of binary doubles.
suppressMessages(library(gnm))
doubles <- function(name) readBin(name, "double", file.size(name) / 8)

events <- doubles("events")
days <- doubles("days")
case <- factor(doubles("case"))
x <- matrix(doubles("covariates"), nrow = length(events), byrow = TRUE)

timed <- system.time(fit <- gnm(events ~ x, eliminate = case, offset = log(days), family = poisson))
seconds <- sum(timed[c("user.self", "sys.self")])
writeBin(c(seconds, coef(fit)[1:2], sqrt(diag(vcov(fit)))[1:2]), "result")
