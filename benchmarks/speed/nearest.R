# Time MatchIt's nearest-neighbour matching on a logit score, by the rule of measure.py.
# Arguments: a file of doubles (the treatment, then each covariate), its rows, `long` and `budget`.
# The file is overwritten with the seconds, the repeats, the peak memory and each row's weight.

library(MatchIt)

given <- commandArgs(trailingOnly = TRUE)
path <- given[1]
rows <- as.integer(given[2])
long <- as.numeric(given[3])
budget <- as.numeric(given[4])

study <- as.data.frame(matrix(readBin(path, "double", file.size(path) / 8), nrow = rows))
formula <- reformulate(names(study)[-1], "V1")
once <- function() system.time(fit <<- matchit(formula, study, method = "nearest"))[["elapsed"]]

first <- once()
status <- grep("^VmHWM", readLines("/proc/self/status"), value = TRUE)
peak <- as.numeric(gsub("\\D", "", status)) * 1024 / 1e6
times <- if (first >= long) first else numeric()
while (first < long && sum(times) < budget) times <- c(times, once())

writeBin(c(median(times), length(times), peak, as.numeric(fit$weights)), path)
