/* Chooses tokens from logits. Each row is normalised and scanned while it is in the processor's
   cache, where XLA would go through the whole batch several times. */

#include "common.h"

#define BLOCK 128 /* So many scores are compared at once with the worst of the best. */

static float log_sum_exp(const float *logits, int64_t vocab) {
  float top = largest(logits, vocab, 1), rest = 0;
  Floats sums = {0};
  int64_t i = 0;
  for (; i + LANES <= vocab; i += LANES) {
    __builtin_prefetch(logits + vocab + i, 0, 2); /* The next row arrives meanwhile. */
    sums += exponential(*(const Floats *)(logits + i) - top);
  }
  for (; i < vocab; i++) rest += expf(logits[i] - top);
  return top + logf(sum_of_lanes(sums) + rest);
}

INLINE int any_of(Ints flags) {
  uint64_t words[LANES / 2], any = 0;
  memcpy(words, &flags, sizeof flags);
  UNROLLED for (int i = 0; i < LANES / 2; i++) any |= words[i];
  return any != 0;
}

/* Inserts into lists that are sorted best first. Among equal scores, the earlier stays ahead. */
INLINE void insert(float score, int32_t index, float *scores, int32_t *indices, int64_t count) {
  int64_t place = count - 1;
  for (; place > 0 && scores[place - 1] < score; place--) {
    scores[place] = scores[place - 1];
    indices[place] = indices[place - 1];
  }
  scores[place] = score;
  indices[place] = index;
}

/* The arguments are each beam's score, its logits, and those logits with banned tokens at -inf.
   The results are each row's best scores, and their indices into [beams * vocab]. */
HANDLER(best_continuations) {
  const float *beam_scores = argument(frame, 0)->data;
  const int64_t *dims = argument(frame, 1)->dims;
  int64_t batch = dims[0], beams = dims[1], vocab = dims[2], count = result(frame, 0)->dims[1];
  for (int64_t b = 0; b < batch; b++) {
    float *scores = (float *)result(frame, 0)->data + b * count;
    int32_t *indices = (int32_t *)result(frame, 1)->data + b * count;
    for (int64_t i = 0; i < count; i++) scores[i] = -INFINITY, indices[i] = i;

    for (int64_t beam = 0; beam < beams; beam++) {
      int64_t row = b * beams + beam;
      if (!(beam_scores[row] > scores[count - 1])) continue; /* Another token only lowers it. */
      const float *logits = (const float *)argument(frame, 1)->data + row * vocab;
      const float *allowed = (const float *)argument(frame, 2)->data + row * vocab;
      float offset = beam_scores[row] - log_sum_exp(logits, vocab);
      for (int64_t first = 0; first < vocab; first += BLOCK) {
        int64_t last = smaller(first + BLOCK, vocab);
        if (last == first + BLOCK) {
          const Floats *block = (const Floats *)(allowed + first);
          Floats tops = block[0];
          for (int i = 1; i < BLOCK / LANES; i++) tops = larger_of(tops, block[i]);
          if (!any_of(offset + tops > scores[count - 1])) continue;
        }
        for (int64_t token = first; token < last; token++)
          if (offset + allowed[token] > scores[count - 1])
            insert(offset + allowed[token], beam * vocab + token, scores, indices, count);
      }
    }
  }
}

/* The arguments of these two are rows of scores, and which of the rows are needed. */
HANDLER(logsumexp) {
  const float *logits = argument(frame, 0)->data;
  const uint8_t *is_needed = argument(frame, 1)->data;
  int64_t rows = argument(frame, 0)->dims[0], vocab = argument(frame, 0)->dims[1];
  float *totals = result(frame, 0)->data;
  for (int64_t r = 0; r < rows; r++)
    totals[r] = is_needed[r] ? log_sum_exp(logits + r * vocab, vocab) : 0;
}

HANDLER(argmax) {
  const float *scores = argument(frame, 0)->data;
  const uint8_t *is_needed = argument(frame, 1)->data;
  int64_t rows = argument(frame, 0)->dims[0], vocab = argument(frame, 0)->dims[1];
  int32_t *indices = result(frame, 0)->data;
  for (int64_t r = 0; r < rows; r++, scores += vocab) {
    float top = is_needed[r] ? largest(scores, vocab, 1) : -INFINITY;
    int64_t i = 0;
    while (i + LANES < vocab && !any_of(*(const Floats *)(scores + i) >= top)) i += LANES;
    while (i + 1 < vocab && !(scores[i] >= top)) i++;
    indices[r] = i;
  }
}
