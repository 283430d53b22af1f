# The MatchIt side of matching.py, run in a folder of binary doubles. Arguments: the numbers of targets and controls.
library(MatchIt)
counts <- as.integer(commandArgs(trailingOnly = TRUE))
vectors <- matrix(readBin("vectors", "double", file.size("vectors") / 8), nrow = sum(counts), byrow = TRUE)
people <- data.frame(vectors)
formula <- reformulate(names(people), "target")
people$target <- rep(1:0, counts)

seconds <- system.time(match <- matchit(formula, people, distance = "mahalanobis", m.order = "data"))[["elapsed"]]
writeBin(c(seconds, as.numeric(match$match.matrix) - counts[1] - 1), "result")
