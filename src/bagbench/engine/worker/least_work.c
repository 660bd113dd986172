/* Makes the moves of model/least_work.py as fast as the machine allows, and computes nothing.
 *
 * Memory travels in cache lines, so a read touches one byte of each line. An update stores the byte that it read, and
 * so changes no value. A write fills whole lines, which lets a CPU skip reading them first.
 */
#include <stdint.h>
#include <string.h>
#if defined(__SSE2__)
#include <immintrin.h>
#endif

#if defined(__APPLE__) && defined(__aarch64__)
#define LINE 128
#else
#define LINE 64
#endif
/* The quickest way to read rows depends on the machine. On one AMD EPYC, groups beat single rows by 1.2 to 1.7 times
 * however those were prefetched. On another, single rows won by up to 3 times. A job therefore names its way. */
#define GROUP 8          /* This many rows are read side by side, so that the CPU's own prefetcher follows them all. */
#define LINES_AHEAD_OF_A_GROUP 64   /* A choice. The first line of a group's row is prefetched at least this far ahead. */
#define LINES_AHEAD_IN_L1 160 /* Two choices. Single rows are prefetched whole, and this far ahead. */
#define LINES_AHEAD_IN_L2 384
#define STEP 4           /* Writes come after this many lines of each row. After every line, they cost a tenth more. */
#define FRACTION_BITS 16 /* The bytes to write for each step are a fixed-point number. */

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 8")

#if defined(__AVX512F__)
typedef __m512i Vector;
#define STREAM _mm512_stream_si512
#elif defined(__AVX__)
typedef __m256i Vector;
#define STREAM _mm256_stream_si256
#elif defined(__SSE2__)
typedef __m128i Vector;
#define STREAM _mm_stream_si128
#else
typedef int64_t Vector __attribute__((vector_size(16)));
#define STREAM(place, value) (*(volatile Vector *)(place) = (value))
#endif

/* mover.py declares the next four again. */
enum { IN_GROUPS, PLAIN, INTO_L1, INTO_L2, FOR_ONE_USE };
enum { CACHED_STORES, MEMSET, STREAMING_STORES };

typedef struct {
    char *source;
    int64_t source_bytes;
    const uint32_t *ids; /* With NULL, the whole source is read. */
    int64_t ids_in_a_batch;
    int64_t row_bytes;
    int64_t updates;
    char *target; /* The target begins with a line. */
    int64_t target_bytes;
} Move;

typedef struct {
    const Move *moves;
    int64_t move_count;
    int64_t reads;
    int64_t stores;
    int64_t threads;
    /* The functions of torch's own OpenMP runtime. A second runtime's idle threads would spin against torch's. */
    void (*parallel)(void (*)(void *), void *, unsigned, unsigned);
    int (*thread_number)(void);
    int (*thread_count)(void);
} Job;

/* One thread's share of a move. */
typedef struct {
    char *source;
    const uint32_t *ids;
    int64_t rows;
    int64_t row_bytes;
    int64_t touches; /* A row lies in up to this many lines. */
    int64_t reads;
    char *target;
    char *target_end;
} Share;

INLINE void touch(char *place, int updates) {
    if (updates) *(volatile char *)place = *(volatile char *)place;
    else __asm__ volatile("" : : "r"(*place)); /* A volatile read would take a second instruction, for its address. */
}

INLINE void write_line(char *line, int streams) {
    const Vector zero = {0};
    UNROLLED for (unsigned part = 0; part < LINE / sizeof(Vector); part++) {
        if (streams) STREAM((Vector *)line + part, zero);
        else ((volatile Vector *)line)[part] = zero;
    }
}

INLINE char *row_at(const Share *share, int64_t number, int has_ids) {
    return share->source + (has_ids ? share->ids[number] : number) * share->row_bytes;
}

INLINE int64_t place_in_row(const Share *share, int64_t line) {
    return line * LINE < share->row_bytes ? line * LINE : share->row_bytes - 1;
}

/* The writes keep pace with the reads, so that the two overlap as they can in a real kernel. */
INLINE void walk_in_groups(Share share, int has_ids, int updates, int streams) {
    int64_t steps = share.rows / GROUP * ((share.touches + STEP - 1) / STEP);
    int64_t pace = steps ? ((share.target_end - share.target) << FRACTION_BITS) / steps : 0;
    int64_t ahead = has_ids && GROUP * share.touches < LINES_AHEAD_OF_A_GROUP ? LINES_AHEAD_OF_A_GROUP / share.touches : GROUP;
    int64_t due = 0;
    int64_t first = 0;
    for (; first + GROUP <= share.rows; first += GROUP) {
        char *rows[GROUP];
        int64_t later = first + ahead;
        if (later + GROUP <= share.rows) {
            UNROLLED for (int row = 0; row < GROUP; row++) __builtin_prefetch(row_at(&share, later + row, has_ids));
        }
        UNROLLED for (int row = 0; row < GROUP; row++) rows[row] = row_at(&share, first + row, has_ids);
        _Pragma("GCC unroll 4") for (int64_t line = 0; line < share.touches; line++) {
            int64_t place = place_in_row(&share, line);
            UNROLLED for (int row = 0; row < GROUP; row++) touch(rows[row] + place, updates);
            if (line % STEP != STEP - 1 && line != share.touches - 1) continue;
            for (due += pace; due >= LINE << FRACTION_BITS; due -= LINE << FRACTION_BITS) {
                write_line(share.target, streams);
                share.target += LINE;
            }
        }
    }
    for (; first < share.rows; first++) {
        char *row = row_at(&share, first, has_ids);
        for (int64_t line = 0; line < share.touches; line++) touch(row + place_in_row(&share, line), updates);
    }
    for (; share.target < share.target_end; share.target += LINE) write_line(share.target, streams);
}

INLINE void prefetch(const char *place, int reads) {
    if (reads == INTO_L1) __builtin_prefetch(place, 0, 3);
    if (reads == INTO_L2) __builtin_prefetch(place, 0, 2);
    if (reads == FOR_ONE_USE) __builtin_prefetch(place, 0, 0);
}

/* Each line of a row has an instruction of its own. In a short loop, rows of 1 KB took over twice as long. */
INLINE void walk_by_rows(Share share, int reads, int updates, int streams) {
    int64_t ahead = (reads == INTO_L2 ? LINES_AHEAD_IN_L2 : LINES_AHEAD_IN_L1) / share.touches + 1;
    int64_t pace = share.rows ? ((share.target_end - share.target) << FRACTION_BITS) / share.rows : 0;
    int64_t due = 0;
    for (int64_t number = 0; number < share.rows; number++) {
        int64_t later = number + ahead;
        char *row = row_at(&share, number, 1);
        char *later_row = row_at(&share, later < share.rows ? later : share.rows - 1, 1);
        _Pragma("GCC unroll 16") for (int64_t line = 0; line < share.touches - 1; line++) {
            touch(row + line * LINE, updates);
            prefetch(later_row + line * LINE, reads);
        }
        touch(row + share.row_bytes - 1, updates);
        prefetch(later_row + share.row_bytes - 1, reads);
        for (due += pace; due >= LINE << FRACTION_BITS; due -= LINE << FRACTION_BITS) {
            write_line(share.target, streams);
            share.target += LINE;
        }
    }
    for (; share.target < share.target_end; share.target += LINE) write_line(share.target, streams);
}

INLINE void walk(Share share, int has_ids, int updates, int streams) {
    if (!has_ids || share.reads == IN_GROUPS) walk_in_groups(share, has_ids, updates, streams);
    else if (share.reads == PLAIN) walk_by_rows(share, PLAIN, updates, streams);
    else if (share.reads == INTO_L1) walk_by_rows(share, INTO_L1, updates, streams);
    else if (share.reads == INTO_L2) walk_by_rows(share, INTO_L2, updates, streams);
    else walk_by_rows(share, FOR_ONE_USE, updates, streams);
}

/* Each form gets its flags as constants, and so a loop without tests. */
INLINE void walk_in_its_form(Share share, int has_ids, int updates, int streams) {
    if (updates) walk(share, has_ids, 1, 0);
    else if (streams) walk(share, has_ids, 0, 1);
    else walk(share, has_ids, 0, 0);
}

/* Rows of a few whole lines get their size as a constant too. */
INLINE int has_lines(Share share, int64_t lines) { return share.touches == lines && share.row_bytes == lines * LINE; }

INLINE Share with_lines(Share share, int64_t lines) {
    share.touches = lines;
    share.row_bytes = lines * LINE;
    return share;
}

static int has_aligned_rows(const Move *move) {
    return (uintptr_t)move->source % LINE == 0 && (move->row_bytes % LINE == 0 || LINE % move->row_bytes == 0);
}

static void make_move(const Job *job, const Move *move, int64_t batch, int64_t thread, int64_t threads) {
    int64_t row_bytes = move->row_bytes;
    int64_t rows = move->ids_in_a_batch;
    if (!move->ids) { /* Each thread reads one group of long rows. A few lines at the end are left out. */
        rows = GROUP * threads;
        int64_t lines = move->source_bytes / LINE / rows;
        if (lines > 0 && lines % 2 == 0) lines--; /* Rows of an odd length fall into different sets of the cache. */
        row_bytes = lines * LINE;
    }
    int64_t first = rows * thread / threads;
    int64_t target_lines = move->target_bytes / LINE;
    Share share = {
        .source = move->ids ? move->source : move->source + first * row_bytes,
        .ids = move->ids ? move->ids + batch * rows + first : NULL,
        .rows = rows * (thread + 1) / threads - first,
        .row_bytes = row_bytes,
        .touches = (row_bytes + LINE - 1) / LINE,
        .reads = job->reads,
        .target = move->target + target_lines * thread / threads * LINE,
        .target_end = move->target + target_lines * (thread + 1) / threads * LINE,
    };
    if (move->ids && !has_aligned_rows(move)) share.touches++; /* Such a row may reach into one more line. */
    if (job->stores == MEMSET && move->target) {
        memset(share.target, 0, share.target_end - share.target);
        share.target = share.target_end;
    }
    int streams = job->stores == STREAMING_STORES;
    if (!move->ids) walk_in_its_form(share, 0, move->updates, streams);
    else if (has_lines(share, 1)) walk_in_its_form(with_lines(share, 1), 1, move->updates, streams);
    else if (has_lines(share, 2)) walk_in_its_form(with_lines(share, 2), 1, move->updates, streams);
    else if (has_lines(share, 4)) walk_in_its_form(with_lines(share, 4), 1, move->updates, streams);
    else if (has_lines(share, 8)) walk_in_its_form(with_lines(share, 8), 1, move->updates, streams);
    else if (has_lines(share, 16)) walk_in_its_form(with_lines(share, 16), 1, move->updates, streams);
    else walk_in_its_form(share, 1, move->updates, streams);
}

typedef struct {
    const Job *job;
    int64_t batch;
} Task;

static void make_share(const Task *task, int64_t thread, int64_t threads) {
    const Job *job = task->job;
    for (int64_t number = 0; number < job->move_count; number++) {
        make_move(job, job->moves + number, task->batch, thread, threads);
    }
#if defined(__SSE2__)
    if (job->stores == STREAMING_STORES) _mm_sfence();
#endif
}

static void in_thread(void *task) {
    const Job *job = ((Task *)task)->job;
    make_share(task, job->thread_number(), job->thread_count());
}

void make_moves(const Job *job, int batch) {
    Task task = {job, batch};
    if (job->threads > 1) job->parallel(in_thread, &task, job->threads, 0);
    else make_share(&task, 0, 1);
}
