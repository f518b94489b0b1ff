/* Non-maximum suppression. */

typedef __PTRDIFF_TYPE__ Offset;

#define BLOCK 64 /* rivals that are tried as vectors, before a look at whether one has won */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Boxes are rows of four corners, the best first. `kept` gets the places of those that stay, and then -1.
 * `room` holds five floats for each box. */
void suppress(
    const float *boxes, Offset count, Offset most, double threshold, double eta, float *restrict room, int *kept
) {
    float *lefts = room, *tops = room + count, *rights = room + 2 * count, *bottoms = room + 3 * count;
    float *areas = room + 4 * count;
    Offset found = 0;
    for (Offset box = 0; box < count && found < most; box++) {
        float left = boxes[4 * box], top = boxes[4 * box + 1], right = boxes[4 * box + 2], bottom = boxes[4 * box + 3];
        float area = (right - left) * (bottom - top), limit = threshold;
        int is_beaten = 0;
        for (Offset start = 0; start < found && !is_beaten; start += BLOCK)
            for (Offset rival = start, end = MIN(start + BLOCK, found); rival < end; rival++) {
                float width = MIN(right, rights[rival]) - MAX(left, lefts[rival]);
                float height = MIN(bottom, bottoms[rival]) - MAX(top, tops[rival]);
                float common = width * height;
                is_beaten |= (width > 0) & (height > 0) & (common / (area + areas[rival] - common) > limit);
            }
        if (is_beaten) continue;
        lefts[found] = left, tops[found] = top, rights[found] = right, bottoms[found] = bottom, areas[found] = area;
        kept[found++] = box;
        if (threshold > 0.5) threshold *= eta;
    }
    kept[found] = -1;
}
