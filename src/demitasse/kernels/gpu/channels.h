/* For kernels in which a thread keeps to one vector of channels, and goes through many pixels.

   A block has some such vectors (lanes), and several threads (shares) for each. It does one part of the pixels.
   The pieces of a block share its lanes out, and a thread of theirs may have to stand in for several shares. */

typedef struct {
    int lanes, shares, lane, share;
    int part, first_vector, end_vector, column, works;
} Seat;

FUNCTION Seat seat_of(int block, int piece, int thread, Divisor blocks, int lanes, int shares, int vectors) {
    Seat seat;
    seat.part = block;
    int first = take_digit(&seat.part, blocks) * lanes;
    seat.lanes = divide_up(lanes, PIECES), seat.shares = PIECES > 1 ? MIN(THREADS / seat.lanes, shares) : shares;
    seat.share = (unsigned)thread / (unsigned)seat.lanes, seat.lane = thread - seat.share * seat.lanes;
    seat.first_vector = first + piece * seat.lanes;
    seat.end_vector = MIN(MIN(seat.first_vector + seat.lanes, first + lanes), vectors);
    seat.works = seat.share < seat.shares && seat.first_vector + seat.lane < seat.end_vector;
    seat.column = seat.works ? (seat.first_vector + seat.lane) * WIDTH : 0;
    return seat;
}

#define TAKE_SEAT                                \
    Divisor channel_blocks = CHANNEL_BLOCKS;     \
    Seat seat = seat_of(PLANNED_BLOCK, PIECE, THREAD_INDEX, channel_blocks, planned_lanes, planned_shares, vectors)
#define EACH_SHARE(own) for (int own = seat.works ? seat.share : planned_shares; own < planned_shares; own += seat.shares)
#define NOT_UNROLLED _Pragma("unroll 1")

