/* What attention takes from the rmsnorm op, for its queries and keys. */
#ifndef MOE_CODELETS_RMSNORM_H
#define MOE_CODELETS_RMSNORM_H

/* 1 / sqrt(mean(values^2) + eps) */
float moe_rms_factor(const float *values, int count, double eps);

#endif
