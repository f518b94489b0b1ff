/* The matrix product on the tensor cores of compute capability 9.0.

   A block keeps to one tile of columns and one part of K, and goes through several tiles of rows. Its last
   warp, the producer, has the copy engine fill a ring of stages, each with STRIP bytes of K of both operands.
   If the right operand `stays`, all of it is loaded with the first tile instead.

   The other warps are TEAMS of WARPGROUPS, and the teams take the tiles in turn: one multiplies while the other
   finishes. A warp holds 16 rows of each of SLABS. It finishes them in chunks of CHUNK_COLUMNS, which the copy
   engine brings and takes away, so no warp waits for another or for global memory.

   Blocks that share K may form a CLUSTER, with one tile each. The sums of a warp are then sent to one of them. */

#if CLUSTER > 1
#define ATTRIBUTES __launch_bounds__(THREADS, RESIDENT_BLOCKS) __cluster_dims__(CLUSTER, 1, 1)
#else
#define ATTRIBUTES __launch_bounds__(THREADS, RESIDENT_BLOCKS)
#endif

#define TEAM_WARPS (4 * WARPGROUPS)
#define WARPS (TEAMS * TEAM_WARPS)
#define TILE_ROWS (64 * SLABS * WARPGROUPS)
#define LEFT_BYTES (TILE_ROWS * STRIP)
#define RIGHT_BYTES (TILE_COLUMNS * STRIP)
#define BOX_BYTES (64 * STRIP)
#define SLAB_CHUNKS (TILE_COLUMNS / CHUNK_COLUMNS)
#define CHUNKS (SLABS * SLAB_CHUNKS)

#define FILLED(stage) (BARRIERS + 8 * (stage))
#define EMPTIED(stage) FILLED(MOST_STAGES + (stage))
#define OPERANDS_CAME(set) EMPTIED(MOST_STAGES + (set))
#define MAY_MULTIPLY(team) OPERANDS_CAME(AHEAD * WARPS + (team))
#define SUMS_CAME(warp) MAY_MULTIPLY(TEAMS + (warp))
#define OWN_SUMS (SLABS * TILE_COLUMNS / 2) /* of one thread */
#define SUM(index) sums[(index) / (TILE_COLUMNS / 2)][(index) % (TILE_COLUMNS / 2)]
#define SENT_AT(sender, index) (INBOX + ((warp / CLUSTER * (CLUSTER - 1) + (sender)) * OWN_SUMS + (index)) * 128 + lane * 16)
#define LEFT_AT(stage) (RING + (stage) * LEFT_BYTES)
#define RIGHT_AT(stage) (LEFT_AT(stages) + (stage) * RIGHT_BYTES)
#define FIRST_ROW(tile) ((backwards ? row_tiles - 1 - (tile) : (tile)) * TILE_ROWS)

enum { ALONG_K, ACROSS_K, WINDOWS };

typedef struct {
    Divisor outputs, taps;
    int stride, pad, dilation;
} WindowAxis;

FUNCTION Pixel corner(WindowAxis x, WindowAxis y, int window) {
    Pixel pixel;
    pixel.x = take_digit(&window, x.outputs) * x.stride - x.pad;
    pixel.y = take_digit(&window, y.outputs) * y.stride - y.pad;
    pixel.image = window;
    return pixel;
}

/* A place in the ring, and the parity of its present phase. */
struct Cursor {
    int stage, parity;
    __device__ void advance(int stages) {
        if (++stage == stages) stage = 0, parity ^= 1;
    }
    __device__ void skip(int count, int stages) { parity ^= (stage + count) / stages & 1, stage = (stage + count) % stages; }
};

#if SCATTERED /* rows are the pixels of images with any strides */
#define RESULT_PIXEL(row) corner({RESULT_WIDTH, {}, 1}, {RESULT_HEIGHT, {}, 1}, row)
#define LOAD_CHUNK(place, map, row, column) load_pixels(place, map, OPERANDS_CAME(set), column, RESULT_PIXEL(row), 0, 0)
#define STORE_CHUNK(place, map, row, column) store_pixels(place, map, column, RESULT_PIXEL(row))
#else
#define LOAD_CHUNK(place, map, row, column) load_box(place, map, OPERANDS_CAME(set), column, row, 0)
#define STORE_CHUNK(place, map, row, column) store_box(place, map, column, row, CLUSTER > 1 ? 0 : split)
#endif
#define CHUNK_ROW(tile, chunk) (FIRST_ROW(tile) + own_row + (chunk) / SLAB_CHUNKS * 64)
#define CHUNK_COLUMN(chunk) ((chunk) % SLAB_CHUNKS * CHUNK_COLUMNS)

/* A warp has a `set` of chunks for the operands of each of AHEAD tiles. */
#define REQUEST_CHUNK(tile, chunk)                                                  \
    if ((chunk) == 0) arrive_expecting(OPERANDS_CAME(set), CHUNKS * OPERAND_BYTES); \
    LOAD_OPERANDS(set * CHUNKS + (chunk), CHUNK_ROW(tile, chunk), first_column + CHUNK_COLUMN(chunk))

ENTRY {
    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32, first_tile = blockIdx.x;
    int split = take_digit(&first_tile, SPLITS), first_column = take_digit(&first_tile, COLUMN_TILES) * TILE_COLUMNS;
    int first_turn = split * split_turns + MIN(split, spare_turns), turns = split_turns + (split < spare_turns);

    /* The kernel before this one may still run. A prefetch cannot leave old values in the cache. */
    if (warp == WARPS && is_elected()) {
        prefetch_map(left), prefetch_map(right);
        int start = blockIdx.x * prefetch_share, bytes = MIN(prefetch_share, prefetch_end - start);
        if (bytes > 0) prefetch_bytes((const char *)right_values + start, bytes);
    }
    if (warp < WARPS && is_elected()) {
        _Pragma("unroll 1") for (int stage = warp; stage < stages; stage += WARPS)
            create_barrier(FILLED(stage), 1), create_barrier(EMPTIED(stage), TEAM_WARPS);
        UNROLL for (int i = 0; OPERAND_BYTES && i < AHEAD; i++) create_barrier(OPERANDS_CAME(warp * AHEAD + i), 1);
        if (TEAMS > 1 && warp < TEAMS) create_barrier(MAY_MULTIPLY(warp), TEAM_WARPS);
        if (CLUSTER > 1) create_barrier(SUMS_CAME(warp), 1);
        publish();
    }
    if (warp == 1 && is_elected()) PREFETCH_MAPS();
    __syncwarp();
    if (CLUSTER > 1) meet_cluster();
    else meet(0, THREADS);
    await_inputs();
    admit_next();

    if (warp == WARPS) {
        if (!is_elected()) return;
        WindowAxis x = X_AXIS, y = Y_AXIS;
        Divisor tap_turns = TAP_TURNS;
        Cursor at = {0, 1};
        for (int tile = first_tile; tile < row_tiles; tile += tile_step) {
            int row = FIRST_ROW(tile), loads_right = !stays || tile == first_tile;
            int tap = first_turn, k = RIGHT == WINDOWS ? first_turn * TILE_K : take_digit(&tap, tap_turns) * TILE_K;
            int tap_y = tap, tap_x = take_digit(&tap_y, x.taps);
            Pixel first = corner(x, y, row);
            _Pragma("unroll 1") for (int turn = 0; turn < turns; turn++, at.advance(stages)) {
                unsigned filled = FILLED(at.stage), left_place = LEFT_AT(at.stage), right_place = RIGHT_AT(stays ? turn : at.stage);
                await_phase(EMPTIED(at.stage), at.parity);
                arrive_expecting(filled, LEFT_BYTES + loads_right * RIGHT_BYTES);
                if (LEFT == WINDOWS) load_pixels(left_place, left, filled, k, first, tap_x * x.dilation, tap_y * y.dilation);
                if (LEFT == ALONG_K) load_box(left_place, left, filled, k, 0, row);
                UNROLL for (int box = 0; LEFT == ACROSS_K && box < TILE_ROWS / 64; box++)
                    load_box(left_place + box * BOX_BYTES, left, filled, row + 64 * box, 0, k);
                if (RIGHT == ALONG_K && loads_right) load_box(right_place, right, filled, k, tap, first_column);
                UNROLL for (int box = 0; RIGHT != ALONG_K && box < TILE_COLUMNS / 64; box++) {
                    unsigned place = right_place + box * BOX_BYTES;
                    if (RIGHT == ACROSS_K && loads_right) load_box(place, right, filled, first_column + 64 * box, tap, k);
                    if (RIGHT == WINDOWS && loads_right) { /* K counts windows, and the columns taps and channels */
                        int own_y = MIN(first_column + 64 * box, columns - 1) / 64, channel = take_digit(&own_y, tap_turns) * 64;
                        int own_x = take_digit(&own_y, x.taps);
                        load_pixels(place, right, filled, channel, corner(x, y, k), own_x * x.dilation, own_y * y.dilation);
                    }
                }
                k += TILE_K;
                if (RIGHT != WINDOWS && k == tap_turns.size * TILE_K) {
                    k = 0, tap++;
                    if (++tap_x == x.taps.size) tap_x = 0, tap_y++;
                }
            }
        }
        return;
    }

    int team = TEAMS > 1 ? warp / TEAM_WARPS : 0, first_slab = warp % TEAM_WARPS / 4 * SLABS;
    int own_row = first_slab * 64 + warp % 4 * 16, tile = first_tile + team * tile_step, slot = 0;
    int finisher = warp % CLUSTER, finishes = CLUSTER == 1 || split == finisher;
    if (OPERAND_BYTES && finishes && is_elected()) {
        UNROLL for (int i = 0; i < AHEAD; i++) {
            int set = warp * AHEAD + i, later = tile + i * TEAMS * tile_step;
            if (later >= row_tiles) break;
            UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++) { REQUEST_CHUNK(later, chunk); }
        }
    }
    if (COLUMN_OPERANDS) {
        for (int own = threadIdx.x; own < TILE_COLUMNS; own += 32 * WARPS) FILL_COLUMN(own, MIN(first_column + own, columns - 1));
        meet(1, 32 * WARPS);
    }

#if SUMS
    Sums by_column[SLAB_CHUNKS] = {};
    int seen = 0;
#endif
    Cursor at = {0, 0};
    if (team) at.skip(turns, stages);
    for (unsigned done = 0; tile < row_tiles; tile += TEAMS * tile_step, done++) {
        Sum sums[SLABS][TILE_COLUMNS / 2];
        if (TEAMS > 1) await_phase(MAY_MULTIPLY(team), done % 2 ^ !team);
        int last_stage = 0;
        _Pragma("unroll 1") for (int turn = 0; turn < turns; turn++, last_stage = at.stage, at.advance(stages)) {
            unsigned long long lefts = descriptor(LEFT_AT(at.stage) + first_slab * BOX_BYTES, STRIP);
            unsigned long long rights = descriptor(RIGHT_AT(stays ? turn : at.stage), STRIP);
            await_phase(FILLED(at.stage), at.parity);
            open_products();
            /* A step is 32 bytes of K: a part of each strip, or 16 whole ones. */
            UNROLL for (int step = 0; step < STRIP / 32; step++)
                UNROLL for (int slab = 0; slab < SLABS; slab++)
                    MULTIPLY(sums[slab], lefts + slab * (BOX_BYTES / 16) + step * (LEFT == ACROSS_K ? STRIP : 2),
                             rights + step * (RIGHT == ALONG_K ? 2 : STRIP), turn | step);
            close_products();
            await_products<1>();
            if (turn && lane == 0) arrive(EMPTIED(last_stage));
        }
        if (TEAMS > 1 && lane == 0) arrive(MAY_MULTIPLY(team ^ 1));
        if (TEAMS > 1) at.skip(turns, stages);
        await_products<0>();
        UNROLL for (int i = 0; i < OWN_SUMS; i++) pin(SUM(i));
        if (lane == 0) arrive(EMPTIED(last_stage));

        if (!finishes) {
            UNROLL for (int i = 0; i < OWN_SUMS; i += 4)
                send(finisher, SENT_AT(split - (split > finisher), i), SUMS_CAME(warp), (unsigned *)&SUM(i));
            return;
        }
        if (CLUSTER > 1 && lane == 0) arrive_expecting(SUMS_CAME(warp), (CLUSTER - 1) * OWN_SUMS * 128);
        if (CLUSTER > 1) await_phase(SUMS_CAME(warp), 0);
        UNROLL for (int sender = 0; sender < CLUSTER - 1; sender++)
            UNROLL for (int i = 0; i < OWN_SUMS; i += 4) {
                struct alignas(16) Four { Sum values[4]; } sent = *(Four *)(aligned_shared + SENT_AT(sender, i));
                UNROLL for (int j = 0; j < 4; j++) SUM(i + j) += sent.values[j];
            }

        int set = warp * AHEAD + done % AHEAD, next = tile + AHEAD * TEAMS * tile_step;
        if (OPERAND_BYTES) await_phase(OPERANDS_CAME(set), done / AHEAD % 2);
        UNROLL for (int chunk = 0; chunk < CHUNKS; chunk++, slot = slot + 1 == SLOTS ? 0 : slot + 1) {
            int own_slot = warp * SLOTS + (CHUNKS % SLOTS ? slot : chunk % SLOTS);
            await_stores<SLOTS - 1>();
            __syncwarp();
            /* Of each 8 columns, a thread has two neighbours in each of two rows. */
            UNROLL for (int start = 0; start < CHUNK_COLUMNS / 4; start += PAIRS_AT_ONCE) {
                float2 operands[PAIRS_AT_ONCE][OPERANDS];
#define PAIR_ROW (lane / 4 + i % 2 * 8)
#define PAIR_COLUMN ((start + i) / 2 * 8 + lane % 4 * 2)
                UNROLL for (int i = 0; i < PAIRS_AT_ONCE; i++)
                    FETCH(operands[i], set * CHUNKS + chunk, PAIR_ROW, PAIR_COLUMN, CHUNK_COLUMN(chunk) + PAIR_COLUMN);
                UNROLL for (int i = 0; i < PAIRS_AT_ONCE; i++)
                    FINISH(sums[chunk / SLAB_CHUNKS] + CHUNK_COLUMN(chunk) / 2 + 2 * (start + i), operands[i], own_slot, PAIR_ROW, PAIR_COLUMN);
            }
            publish();
            __syncwarp();
            if (is_elected()) {
                if (CHUNK_ROW(tile, chunk) < rows) STORE_OUTPUTS(own_slot, CHUNK_ROW(tile, chunk), first_column + CHUNK_COLUMN(chunk));
                close_stores();
            }
#if SUMS
            int count = MIN(MAX(rows - CHUNK_ROW(tile, chunk), 0), 16);
            add_rows(by_column + chunk % SLAB_CHUNKS, own_slot, set * CHUNKS + chunk, CHUNK_COLUMN(chunk), seen, count);
            if (chunk % SLAB_CHUNKS == SLAB_CHUNKS - 1) seen += count;
            if (!ARE_MOMENTS) publish(), __syncwarp();
#endif
            if (OPERAND_BYTES && next < row_tiles && is_elected()) { REQUEST_CHUNK(next, chunk); }
        }
    }
    await_stores<0>();
#if SUMS
    store_sums<WARPS>(partial + 3 * first_tile * columns, CHANNELS, first_column, columns, by_column, seen);
#endif
}
