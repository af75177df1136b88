# The peers' half of specifications.py, which passes the input and output folders.
library(MatchIt)

folders <- commandArgs(trailingOnly = TRUE)
data <- read.csv(file.path(folders[1], "data.csv"))
specifications <- readLines(file.path(folders[1], "covariates.txt"))

# All match 1:1 without replacement but coarsened exact matching, which weights its strata.
# The genetic search and the trees are smaller than their defaults, to keep the run short.
methods <- list(
  "propensity" = list(method = "nearest", distance = "glm"),
  "coarsened exact" = list(method = "cem"),
  "genetic" = list(
    method = "genetic", pop.size = 50, max.generations = 10, hard.generation.limit = TRUE
  ),
  "BART optimal" = list(
    method = "optimal", distance = "bart",
    distance.options = list(n.trees = 50, n.chains = 1, n.threads = 1, n.burn = 250)
  )
)

estimate <- function(controls, covariates, method) {
  rows <- data[data$controls == controls, ]
  formula <- reformulate(strsplit(covariates, " ")[[1]], "treat")
  set.seed(0)
  weights <- do.call(matchit, c(list(formula, data = rows), methods[[method]]))$weights
  treated <- rows$treat == 1
  difference <- function(y) {
    weighted.mean(y[treated], weights[treated]) - weighted.mean(y[!treated], weights[!treated])
  }
  smd <- function(x) {
    share <- mean(x[treated])
    difference(x) / if (all(x %in% 0:1)) sqrt(share * (1 - share)) else sd(x[treated])
  }
  data.frame(
    controls, covariates, method,
    n_treated = sum(weights[treated] > 0), n_control = sum(weights[!treated] > 0),
    max_smd = round(max(abs(sapply(rows[all.vars(formula)[-1]], smd))), 4),
    re78 = round(difference(rows$re78), 2), gain = round(difference(rows$re78 - rows$re75), 2)
  )
}

runs <- expand.grid(
  method = names(methods), controls = unique(data$controls), covariates = specifications,
  stringsAsFactors = FALSE
)
results <- do.call(rbind, Map(estimate, runs$controls, runs$covariates, runs$method))
write.csv(results, file.path(folders[2], "specifications.csv"), row.names = FALSE, quote = FALSE)

packages <- c("base", "MatchIt", "Matching", "rgenoud", "optmatch", "dbarts")
versions <- sapply(packages, function(name) format(packageVersion(name)))
writeLines(paste(packages, versions), file.path(folders[2], "specifications_versions.txt"))
