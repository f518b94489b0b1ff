/* A 1x1 convolution and the depthwise one after it, in 16 bits, on NVIDIA's tensor cores.

   A block does CHANNELS channels of one tile of results. Its warps first compute the pixels under that tile into
   shared memory, 32 each. Then a thread slides down a strip of ROWS x COLUMNS results.

   The order within 16 terms is free, and so is that within 16 channels. With the weights packed to suit, a thread
   loads four neighbouring terms, and gets four neighbouring channels. */

#define WINDOW (TAPS * TAPS)
#define SOURCE_WIDTH ((TILE_WIDTH - 1) * STRIDE + TAPS)
#define SOURCE_PIXELS (((TILE_HEIGHT - 1) * STRIDE + TAPS) * SOURCE_WIDTH)
#define PITCH (CHANNELS | 16) /* which keeps four pixels in different banks */
#define LANES (CHANNELS / WIDTH)
#define STRIPS ((TILE_WIDTH + COLUMNS - 1) / COLUMNS)

struct alignas(16) Factors {
    unsigned words[4];
};

ENTRY {
    SHARED Factors room[THREADS * PITCH / 8];
    NARROW *tile = (NARROW *)room;
    int image = BLOCK_INDEX;
    int first_channel = image % channel_blocks * CHANNELS, left = image / channel_blocks % across * TILE_WIDTH;
    int top = image / (channel_blocks * across) % downward * TILE_HEIGHT;
    image /= channel_blocks * across * downward;

    int lane = THREAD_INDEX % 32, first_pixel = THREAD_INDEX - lane + lane / 4, inside[4];
    unsigned terms[2][DEPTH / 16][4];
    UNROLL for (int i = 0; i < 4; i++) {
        int pixel = first_pixel + 8 * i;
        int y = top * STRIDE - pad + pixel / SOURCE_WIDTH, x = left * STRIDE - pad + pixel % SOURCE_WIDTH;
        inside[i] = (pixel < SOURCE_PIXELS) & ((unsigned)y < source_height) & ((unsigned)x < source_width);
        UNROLL for (int k = 0; k < DEPTH / 16; k++) {
            int term = 16 * k + lane % 4 * 4;
            uint2 four = make_uint2(0, 0);
            if (inside[i] && term < depth) four = *(const uint2 *)(images + (((image * source_height + y) * source_width + x) * depth + term));
            terms[i / 2][k][i % 2] = four.x, terms[i / 2][k][i % 2 + 2] = four.y;
        }
    }
    UNROLL for (int group = 0; group < CHANNELS / 16; group++) {
        float sums[2][2][4] = {};
        UNROLL for (int k = 0; k < DEPTH / 16; k++) {
            Factors factors = ((const Factors *)packed)[((first_channel / 16 + group) * (DEPTH / 16) + k) * 32 + lane];
            UNROLL for (int i = 0; i < 4; i++) MULTIPLY(sums[i / 2][i % 2], terms[i / 2][k], factors.words + i % 2 * 2);
        }
        int own = 16 * group + lane % 4 * 4;
        SOURCE_HOLD(MIN(first_channel + own, channels - WIDTH));
        UNROLL for (int i = 0; i < 4; i++) {
            float results[WIDTH], values[1][WIDTH];
            EACH_CHANNEL results[c] = sums[i / 2][c / 2][i % 2 * 2 + c % 2];
            SOURCE_COMPUTE(values, results, 0);
            uint2 four = make_uint2(NARROW::pair(values[0][0], values[0][1]), NARROW::pair(values[0][2], values[0][3]));
            *(uint2 *)(tile + (first_pixel + 8 * i) * PITCH + own) = make_uint2(inside[i] ? four.x : 0, inside[i] ? four.y : 0);
        }
    }

    int own = THREAD_INDEX % LANES * WIDTH, column = MIN(first_channel + own, channels - WIDTH);
    int x = THREAD_INDEX / LANES % STRIPS * COLUMNS, y = THREAD_INDEX / (LANES * STRIPS) * ROWS;
    float window[WINDOW][WIDTH], pending[ROWS][COLUMNS][WIDTH] = {};
    UNROLL for (int tap = 0; tap < WINDOW; tap++) load_vector(window[tap], weights + (tap * channels + column), WIDTH);
    RESULT_HOLD(column);
    BARRIER();
    if (y >= TILE_HEIGHT || first_channel + own >= channels) return;
    UNROLL for (int j = 0; j < (ROWS - 1) * STRIDE + TAPS; j++) {
        /* Pixels past the tile's end meet only results that are dropped. */
        int row = MIN(y * STRIDE + j, SOURCE_PIXELS / SOURCE_WIDTH - 1) * SOURCE_WIDTH;
        UNROLL for (int s = 0; s < (COLUMNS - 1) * STRIDE + TAPS; s++) {
            float values[WIDTH];
            int at = TILE_WIDTH % COLUMNS ? MIN(x * STRIDE + s, SOURCE_WIDTH - 1) : x * STRIDE + s;
            load_vector(values, tile + (row + at) * PITCH + own, WIDTH);
            UNROLL for (int r = 0; r < ROWS; r++)
                UNROLL for (int i = 0; i < COLUMNS; i++) {
                    int tap_y = j - r * STRIDE, tap_x = s - i * STRIDE;
                    if (tap_y < 0 || tap_y >= TAPS || tap_x < 0 || tap_x >= TAPS) continue;
                    EACH_CHANNEL pending[r][i][c] += values[c] * window[tap_y * TAPS + tap_x][c];
                }
        }
        if (j < TAPS - 1 || (j - TAPS + 1) % STRIDE) continue;
        int r = (j - TAPS + 1) / STRIDE;
        UNROLL for (int i = 0; i < COLUMNS; i++) {
            float values[RESULT_VALUES][WIDTH];
            RESULT_COMPUTE(values, pending[r][i], 0);
            if ((y + r < MIN(TILE_HEIGHT, height - top)) & (x + i < MIN(TILE_WIDTH, width - left)))
                RESULT_STORE(values, (image * height + top + y + r) * width + left + x + i, column);
        }
    }
}
