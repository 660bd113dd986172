/* Real float32 kernels that try to beat the limit. They share no code with it, and their results are checked.
 * DIM, AHEAD (the rows to prefetch ahead) and STREAMS (whether large results bypass the caches) are set when compiling.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

typedef float Vector __attribute__((vector_size(32)));
#define VECTORS (DIM / 8)
#define UNROLLED _Pragma("GCC unroll 32")

static inline void store(Vector *place, Vector value) {
#if STREAMS && defined(__AVX__)
    _mm256_stream_ps((float *)place, value);
#else
    *place = value;
#endif
}

static inline void finish(void) { __sync_synchronize(); }

/* Unless it is inlined at once, gcc takes a function that only prefetches for one without an effect. */
static inline __attribute__((always_inline)) void
prefetch(const Vector *table, const int64_t *ids, int64_t lookup, int64_t lookups) {
    if (!AHEAD || lookup + AHEAD >= lookups) return;
    const Vector *row = table + ids[lookup + AHEAD] * VECTORS;
    UNROLLED for (int part = 0; part < VECTORS; part += 2) __builtin_prefetch(row + part);
}

void gather(const Vector *table, const int64_t *ids, int64_t lookups, Vector *output) {
    for (int64_t lookup = 0; lookup < lookups; lookup++) {
        prefetch(table, ids, lookup, lookups);
        const Vector *row = table + ids[lookup] * VECTORS;
        UNROLLED for (int part = 0; part < VECTORS; part++) store(output + lookup * VECTORS + part, row[part]);
    }
    finish();
}

/* With STREAMS, four rows are added at a time, which keeps more of memory's prefetchers busy. */
void sum_bags(const Vector *table, const int64_t *ids, int64_t lookups, const int64_t *offsets, int64_t bags,
              Vector *output) {
    for (int64_t bag = 0; bag < bags; bag++) {
        int64_t lookup = offsets[bag];
        int64_t end = bag + 1 < bags ? offsets[bag + 1] : lookups;
        Vector sums[VECTORS] = {0};
        for (; STREAMS && lookup + 4 <= end; lookup += 4) {
            const Vector *rows[4];
            UNROLLED for (int row = 0; row < 4; row++) {
                rows[row] = table + ids[lookup + row] * VECTORS;
                if (lookup + row + AHEAD < lookups) __builtin_prefetch(table + ids[lookup + row + AHEAD] * VECTORS);
            }
            UNROLLED for (int part = 0; part < VECTORS; part++) {
                sums[part] += (rows[0][part] + rows[1][part]) + (rows[2][part] + rows[3][part]);
            }
        }
        for (; lookup < end; lookup++) {
            prefetch(table, ids, lookup, lookups);
            const Vector *row = table + ids[lookup] * VECTORS;
            UNROLLED for (int part = 0; part < VECTORS; part++) sums[part] += row[part];
        }
        UNROLLED for (int part = 0; part < VECTORS; part++) output[bag * VECTORS + part] = sums[part];
    }
}

void dense_gradient(const Vector *grad_output, const int64_t *ids, int64_t lookups, int64_t rows, Vector *gradient) {
    for (int64_t part = 0; part < rows * VECTORS; part++) store(gradient + part, (Vector){0});
    finish();
    for (int64_t lookup = 0; lookup < lookups; lookup++) {
        prefetch(gradient, ids, lookup, lookups);
        Vector *row = gradient + ids[lookup] * VECTORS;
        UNROLLED for (int part = 0; part < VECTORS; part++) row[part] += grad_output[lookup * VECTORS + part];
    }
}
