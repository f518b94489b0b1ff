/* What the kernels of Winograd's convolution share.
 *
 * The result is cut into tiles, and the tiles are dealt into blocks. A block's transformed images are
 * (points, tiles, channels), with `pitch` floats for each tile and `plane` floats for each point.
 */

typedef struct {
    const float *images;
    int height, width, all_channels, pad_y, pad_x;
    int tiles_y, tiles_x, outputs_y, outputs_x, points_y, points_x;
} Tiling;

#define TILING {images, height, width, all_channels, pad_y, pad_x, tiles_y, tiles_x, outputs_y, outputs_x, points_y, points_x}
#define CHUNK (WIDEST * LANES) /* the channels that are transformed together */

static void transform_tile(const Tiling *t, int tile, int first_channel, int channels, float *to, int64_t plane) {
    float patch[64 * CHUNK] __attribute__((aligned(64))), half[64 * CHUNK] __attribute__((aligned(64)));
    int left = tile % t->tiles_x * t->outputs_x - t->pad_x, top = tile / t->tiles_x % t->tiles_y * t->outputs_y - t->pad_y;
    int64_t image = tile / t->tiles_x / t->tiles_y, row = (int64_t)t->width * t->all_channels;
    const float *corner = t->images + (image * t->height + top) * row + (int64_t)left * t->all_channels + first_channel;
    int is_inside = left >= 0 && top >= 0 && left + t->points_x <= t->width && top + t->points_y <= t->height;
    for (int done = 0; done < channels; done += CHUNK) {
        int count = MIN(CHUNK, channels - done), vectors = divide_up(count, LANES), pitch = vectors * LANES;
        Points from = {(float *)corner + done, t->all_channels, row};
        if (!is_inside || count < pitch) {
            float *next = patch;
            for (int y = 0; y < t->points_y; y++)
                for (int x = 0; x < t->points_x; x++, next += pitch) {
                    const float *pixel = from.start + y * row + x * t->all_channels;
                    if ((unsigned)(top + y) < t->height && (unsigned)(left + x) < t->width)
                        for (int at = 0; at < pitch; at += LANES) store(next + at, load_some(pixel + at, count - at));
                    else
                        UNROLL for (int at = 0; at < CHUNK; at += LANES) if (at < pitch) store(next + at, splat(0));
                }
            from = (Points){patch, pitch, t->points_x * pitch};
        }
        /* The weights have pushed the target out of the nearest caches since the last block. */
        for (int point = 0; point < t->points_y * t->points_x; point++)
            for (int at = 0; at < pitch; at += LINE) prefetch(to + point * plane + done + at);
        int64_t line = t->points_x * pitch;
        library->into_points[t->points_x / 2](&from, &(Points){half, pitch, line}, t->points_y, vectors, 0);
        Points target = {to + done, t->points_x * plane, plane};
        library->into_points[t->points_y / 2](&(Points){half, line, pitch}, &target, t->points_x, vectors, 0);
    }
}
