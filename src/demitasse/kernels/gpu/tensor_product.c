/* The matrix product on NVIDIA's tensor cores. Both operands hold Elements, in aligned chunks of 16 bytes.

   A warp computes WARP_ROWS x WARP_COLUMNS results. Shared memory is a ring of STAGES, each with TILE_K
   (128 bytes) of both operands, which is filled by asynchronous copies. In a stage an operand lies as it does
   in global memory: a strip is one mn if its chunks lie along K, and otherwise one k. */

#define CHUNK (16 / (int)sizeof(Element))
#define LEFT_BYTES (TILE_ROWS * 128)
#define STAGE_BYTES (LEFT_BYTES + TILE_COLUMNS * 128)
#define IS_TF32 (CHUNK == 4)

FUNCTION int strip_bytes(Operand operand, int tile_mn) { return operand.along_k ? 128 : tile_mn * sizeof(Element); }

/* A strip's chunks are shuffled, so that what a warp reads at once from several strips lies in different banks. */
FUNCTION unsigned chunk_place(Operand operand, int tile_mn, unsigned strip, unsigned chunk) {
    unsigned key = IS_TF32 && !operand.along_k ? strip % 4 * 2 : strip % 8;
    return strip * strip_bytes(operand, tile_mn) + (chunk ^ key) * 16;
}

FUNCTION void request(unsigned tile, const Element *values, Operand operand, int tile_mn, int first_mn, int first_k, int end) {
    unsigned chunks = strip_bytes(operand, tile_mn) / 16, chunk = threadIdx.x % chunks;
    UNROLL for (int n = 0; n < tile_mn * 8 / THREADS; n++) {
        int strip = threadIdx.x / chunks + n * (THREADS / chunks), offset;
        int mn = first_mn + (operand.along_k ? strip : chunk * CHUNK);
        int k = first_k + (operand.along_k ? chunk * CHUNK : strip);
        int wanted = find_vector(&offset, operand, mn, k) & (k < end);
        int leap = n * (THREADS / chunks) / 8 * 8; /* the shuffle repeats every eight strips */
        unsigned place = chunk_place(operand, tile_mn, strip - leap, chunk) + leap * strip_bytes(operand, tile_mn);
        start_copy(tile + place, values + offset, wanted, REUSES_PIXELS && operand.kind != MATRIX);
    }
}

/* A stage has four steps of 32 bytes of K. For one of them, this loads `count` of an operand's MN, 16 at a
   time, as the four matrices (8 by 16 bytes) that a tensor core takes: the left ones M first. */
FUNCTION void load_step(unsigned (*words)[4], unsigned tile, Operand operand, int tile_mn, unsigned first, int count, int is_left, int step) {
    unsigned lane = threadIdx.x % 32, pitch = strip_bytes(operand, tile_mn);
    unsigned upper = is_left ? lane / 8 % 2 : lane / 16, later = is_left ? lane / 16 : lane / 8 % 2;
    UNROLL for (int i = 0; i < count / 16; i++) {
        if (operand.along_k) {
            unsigned place = chunk_place(operand, tile_mn, first + upper * 8 + lane % 8, later);
            ldmatrix(words[i], tile + (place ^ step * 32) + i * 16 * pitch, 0);
        } else if (!IS_TF32) {
            unsigned place = chunk_place(operand, tile_mn, later * 8 + lane % 8, first / 8 + upper);
            ldmatrix(words[i], tile + (place ^ i * 32) + step * 16 * pitch, 1);
        } else {
            unsigned place = chunk_place(operand, tile_mn, lane % 4, first / 4 + lane / 16) + lane / 4 % 4 * 4;
            UNROLL for (int square = 0; square < 4; square++) {
                int eighth = 2 * i + (is_left ? square % 2 : square / 2), k = 8 * step + 4 * (is_left ? square / 2 : square % 2);
                words[i][square] = load_word(tile + (place ^ eighth * 32) + k * pitch);
            }
        }
    }
}

/* A tensor core drops a float's last 13 bits. This factor adds half of their range on average, and keeps NaN. */
FUNCTION void round_step(unsigned (*words)[4], int count) {
    UNROLL for (int i = 0; i < count / 4; i++)
        if (IS_TF32) words[i / 4][i % 4] = __float_as_uint(float_from_bits(words[i / 4][i % 4]) * 1.000338f);
}

#define REQUEST_LEFT(stage, k) request(stage, left_values, left, TILE_ROWS, first_row, k, end)
#define REQUEST_RIGHT(stage, k) request((stage) + LEFT_BYTES, right_values, right, TILE_COLUMNS, first_column, k, end)
#define LOAD_STEP(stage, step)                                                          \
    load_step(lefts[(step) % 2], stage, left, TILE_ROWS, warp_row, WARP_ROWS, 1, step); \
    load_step(rights[(step) % 2], (stage) + LEFT_BYTES, right, TILE_COLUMNS, warp_column, WARP_COLUMNS, 0, step)

#define PITCH (TILE_COLUMNS + 8) /* of the results, which pass through shared memory to be finished by rows */
#define ROW_STEP (THREADS * WIDTH / TILE_COLUMNS)
#define IN_FLIGHT MIN(2 * ROWS_AT_ONCE, TILE_ROWS / ROW_STEP)

ENTRY {
    FIND_TILE;
    unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    unsigned warp_row = warp / (TILE_COLUMNS / WARP_COLUMNS) * WARP_ROWS;
    unsigned warp_column = warp % (TILE_COLUMNS / WARP_COLUMNS) * WARP_COLUMNS;
    float sums[WARP_ROWS / 16][WARP_COLUMNS / 8][4] = {};
    unsigned lefts[2][WARP_ROWS / 16][4], rights[2][WARP_COLUMNS / 16][4];

    UNROLL for (int stage = 0; stage < STAGES - 1; stage++) {
        REQUEST_LEFT(stage * STAGE_BYTES, start + stage * TILE_K);
        REQUEST_RIGHT(stage * STAGE_BYTES, start + stage * TILE_K);
        close_copies();
    }
    await_copies<STAGES - 2>();
    BARRIER();
    unsigned reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
    LOAD_STEP(reading, 0);
    _Pragma("unroll 1") for (int k = start; k < end; k += TILE_K) {
        UNROLL for (int step = 0; step < 4; step++) {
            if (step == 0) REQUEST_LEFT(writing, k + (STAGES - 1) * TILE_K);
            if (step == (STAGES > 2)) REQUEST_RIGHT(writing, k + (STAGES - 1) * TILE_K), close_copies();
            if (step == 3) { /* all of this stage is in registers, so the next turn may overwrite it */
                await_copies<STAGES - 2>();
                BARRIER();
                writing = reading;
                reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
            }
            LOAD_STEP(reading, (step + 1) % 4);
            round_step(lefts[step % 2], WARP_ROWS);
            round_step(rights[step % 2], WARP_COLUMNS);
            UNROLL for (int i = 0; i < WARP_ROWS / 16; i++)
                UNROLL for (int j = 0; j < WARP_COLUMNS / 8; j++)
                    MULTIPLY(sums[i][j], lefts[step % 2][i], &rights[step % 2][j / 2][j % 2 * 2]);
        }
    }
    await_copies<0>();
    BARRIER();

    float *results = (float *)dynamic_shared;
    UNROLL for (int i = 0; i < WARP_ROWS / 8; i++)
        UNROLL for (int j = 0; j < WARP_COLUMNS / 8; j++)
            *(float2 *)(results + (warp_row + i * 8 + lane / 4) * PITCH + warp_column + j * 8 + lane % 4 * 2) =
                make_float2(sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]);
    BARRIER();

    int own_column = threadIdx.x * WIDTH % TILE_COLUMNS, count = MIN(rows - first_row, TILE_ROWS);
    if (first_column + own_column >= columns) return;
    /* The batches lie below or beside each other in the result. */
    int column = first_column + own_column + batch * batch_columns, top = first_row + batch * batch_rows;
    _Pragma("unroll 1") for (int row = threadIdx.x * WIDTH / TILE_COLUMNS; row < count; row += IN_FLIGHT * ROW_STEP) {
        float vector[WIDTH], operands[IN_FLIGHT][OPERANDS][WIDTH];
        if (split_k.size > 1) {
            UNROLL for (int r = 0; r < IN_FLIGHT; r++) {
                int own = row + r * ROW_STEP;
                load_vector(vector, results + own * PITCH + own_column, WIDTH);
                if (own < count) store_vector(partial + ((split * all_rows + top + own) * all_columns + column), vector, WIDTH);
            }
        } else {
            UNROLL for (int r = 0; r < IN_FLIGHT; r++) FETCH(operands[r], top + MIN(row + r * ROW_STEP, count - 1), column);
            UNROLL for (int r = 0; r < IN_FLIGHT; r++) {
                int own = row + r * ROW_STEP;
                load_vector(vector, results + own * PITCH + own_column, WIDTH);
                if (own < count) FINISH(vector, operands[r], top + own, column);
            }
        }
    }
}
