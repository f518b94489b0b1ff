/* An epilogue with no anchor, on planes of rows and columns. A task takes a range of the patches of all planes.
 * PLANE_COORDINATES splits `rest` into the leading coordinates, which LEADING lists. */

#define APPLY(macro, ...) macro(__VA_ARGS__)

ENTRY {
    int across = divide_up(columns, patch_columns), down = divide_up(rows, patch_rows);
    for (int patch = share(patches, tasks, task), end = share(patches, tasks, task + 1); patch < end; patch++) {
        int left = patch % across * patch_columns, top = patch / across % down * patch_rows;
        int width = MIN(patch_columns, columns - left), bottom = top + MIN(patch_rows, rows - top);
        int rest __attribute__((unused)) = patch / across / down;
        PLANE_COORDINATES
        for (int row = top; row < bottom; row++)
            for (int done = 0; done < width; done += LANES) APPLY(FINISH, 0, width - done, LEADING row, left + done);
    }
}
