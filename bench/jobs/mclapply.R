# A bootstrap on every core that R detects, or on as many as the argument says.
library(parallel)
given <- commandArgs(trailingOnly = TRUE)
cores <- if (length(given)) as.integer(given) else detectCores()
values <- rnorm(5e5)
medians <- mclapply(1:128, function(round) median(sample(values, replace = TRUE)), mc.cores = cores)
print(sd(unlist(medians)))
