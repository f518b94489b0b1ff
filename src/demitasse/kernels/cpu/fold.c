/* Space to depth: each `step_y` by `step_x` pixels of a padded image become the channels of one. The source has any
 * strides, and the target has its channels last. A task takes a range of the target's lines. */

ENTRY {
    int64_t depth = step_y * step_x * channels;
    for (int line = share(lines, tasks, task), end = share(lines, tasks, task + 1); line < end; line++) {
        float *to = target + line * width * depth;
        for (int64_t done = 0; done < width * depth; done += LANES) store_some(to + done, splat(0), width * depth - done);
        for (int within = 0; within < step_y * step_x; within++, to += channels) {
            int64_t y = line % height * step_y + within / step_x - pad_y, left = within % step_x - pad_x;
            if (y < 0 || y >= source_height) continue;
            int first = divide_up(MAX(-left, 0), step_x), last = MIN(divide_up(MAX(source_width - left, 0), step_x), width);
            const float *from = source + source_offset + (int64_t)(line / height) * image_stride + y * y_stride + left * x_stride;
            for (int64_t channel = 0; channel < channels; channel++, from += channel_stride)
                _Pragma("GCC unroll 4") for (int64_t x = first; x < last; x++) to[x * depth + channel] = from[x * step_x * x_stride];
        }
    }
}
