/* What other ops take from the rmsnorm op, for their queries and keys. */
#pragma once

double moe_sum_of_squares(const float *values, int count);

/* 1 / sqrt(mean(values^2) + eps) */
float moe_rms_factor(const float *values, int count, double eps);
