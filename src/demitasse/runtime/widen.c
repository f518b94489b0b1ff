/* Bytes to floats. Each block takes `span` of them. */
ENTRY {
    int first = BLOCK_INDEX * span, length = count - first < span ? count - first : span;
    for (int index = THREAD_INDEX; index < length; index += threads) floats[first + index] = bytes[first + index];
}
