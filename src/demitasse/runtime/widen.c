/* Bytes to floats. Each block takes `span` of them. */
ENTRY {
    int first = BLOCK_INDEX * span, own = count - first < span ? count - first : span;
    for (int index = THREAD_INDEX; index < own; index += threads) floats[first + index] = bytes[first + index];
}
