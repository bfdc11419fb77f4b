/* The keys of the router op, and its rule for any device:
 *
 *     score[e]  = softmax(logits)[e], or sigmoid(logits[e])
 *     merit[e]  = score[e] + bias[e]
 *     weight[e] = scale * score[e], for the top_k of most merit; with `normalize`, over their sum
 *
 * With groups, only the experts of the best groups can be chosen. A group's merit is the sum of its
 * best few. Ties go to the lowest index. */
#pragma once

enum { WEIGHT, BIAS };
enum { TOP_K, NORMALIZE, SCORE, SCALE, GROUPS, KEPT_GROUPS, GROUP_BEST };
enum { SOFTMAX, SIGMOID };
enum { MOST_GROUPS = 32 };
