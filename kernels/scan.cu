// Counts the blocks in baseline JPEG files, to tell a whole file from one that was cut short. GPU decoders accept a
// cut file without a word, and the JPEG hardware fills what is missing with bits of other images.
//
// Huffman codes fall into step by themselves. So one thread for each SEGMENT bytes starts a little early, at a guess,
// and counts its own stretch. Where a guess had not caught up, a few rounds count again from the neighbour's end. One
// thread for each file then follows the true state from segment to segment, and mends the rest. The result is exact.
typedef unsigned char uchar;
typedef unsigned long long u64;

constexpr int SEGMENT = 512, RUN_UP = 512;  // bytes
constexpr int QUICK_BITS = 10, TABLES = 4, MOST_BLOCKS = 6;  // tables: DC 0, DC 1, AC 0, AC 1
constexpr int ENDED = 0x7FFFFFFF;

// Mirrors FILE in scan.py.
struct File {
    const uchar* bytes;
    int length, first_segment;
};
static_assert(sizeof(File) == 16, "File must match FILE");

struct Huffman {
    unsigned short quick[1 << QUICK_BITS];  // a short code's length << 8 | its symbol; 0 for a longer code
    int limit[17], offset[17];              // by length: the first code that is longer, and the symbols' place
    int symbols;                            // in the file
};

struct Header {
    Huffman tables[TABLES];
    int start, blocks, period;  // where the scan begins (0 for a header that is not ordinary), its blocks, an MCU's
    unsigned choices;           // four bits for each block of an MCU: its DC table, and its AC table << 2
};
static_assert(sizeof(Header) == 8768, "Header must match HEADER_BYTES");

// At the start of a symbol, after `fill`, this is the same however the reader got there.
struct State {
    u64 bits;  // `held` of them, at the top
    int next;  // byte to read, or ENDED
    uchar held, coefficient, block, padding;

    __device__ bool operator==(const State& other) const {
        return bits == other.bits && next == other.next && held == other.held && coefficient == other.coefficient &&
               block == other.block;
    }
};

struct Segment {
    State entry, exit;
    int blocks, bad_codes;  // blocks count only until the first bad code
};
static_assert(sizeof(Segment) == 40, "Segment must match SEGMENT_RECORD_BYTES");

__device__ __forceinline__ int byte_at(const File& file, int at) { return at < file.length ? __ldg(file.bytes + at) : 0; }
__device__ __forceinline__ int pair_at(const File& file, int at) { return byte_at(file, at) << 8 | byte_at(file, at + 1); }

// Returns where the next table begins.
__device__ int read_table(const File& file, int at, Huffman* table) {
    int code = 0, count = 0;
    for (int length = 1; length <= 16; ++length, code <<= 1) {
        const int codes = byte_at(file, at + length), spare = QUICK_BITS - length;
        if (table) table->offset[length] = count - code, table->limit[length] = code + codes;
        for (int i = 0; table && spare >= 0 && i < codes << spare && (code << spare) + i < 1 << QUICK_BITS; ++i)
            table->quick[(code << spare) + i] = length << 8 | byte_at(file, at + 17 + count + (i >> spare));
        code += codes, count += codes;
    }
    if (table) table->symbols = at + 17;
    return at + 17 + count;
}

// TABLES threads for each file: each builds one table, and the first reads the rest. `headers` is zeroed.
extern "C" __global__ void read_headers(const File* __restrict__ files, Header* headers) {
    const File file = files[blockIdx.x];
    Header& header = headers[blockIdx.x];
    const int own = threadIdx.x;
    int frame = 0, at = 2;
    for (; at < file.length && byte_at(file, at) == 0xFF && byte_at(file, at + 1) != 0xDA; at += 2 + pair_at(file, at + 2)) {
        const int marker = byte_at(file, at + 1), end = at + 2 + pair_at(file, at + 2);
        if (marker == 0xC0) frame = at;
        for (int table = at + 4; marker == 0xC4 && table < end;) {
            const bool is_own = byte_at(file, table) == (own / 2 << 4 | own % 2);
            for (int i = 0; is_own && header.tables[own].symbols && i < 1 << QUICK_BITS; ++i) header.tables[own].quick[i] = 0;
            table = read_table(file, table, is_own ? header.tables + own : nullptr);
        }
    }
    const int components = byte_at(file, frame + 9), across = byte_at(file, frame + 11) >> 4, down = byte_at(file, frame + 11) & 15;
    const int period = across * down + components - 1;
    if (own || !frame || pair_at(file, at) != 0xFFDA || byte_at(file, at + 4) != components) return;
    if (!across || !down || !components || period > MOST_BLOCKS) return;
    for (int block = 0; block < period; ++block) {
        const int tables = byte_at(file, at + 6 + 2 * max(block - across * down + 1, 0));
        if (tables & 0xEE) return;
        header.choices |= (tables >> 4 | (2 + (tables & 1)) << 2) << 4 * block;
    }
    const int columns = (pair_at(file, frame + 7) + 8 * across - 1) / (8 * across);
    const int rows = (pair_at(file, frame + 5) + 8 * down - 1) / (8 * down);
    header.blocks = columns * rows * period, header.period = period, header.start = at + 2 + pair_at(file, at + 2);
}

// Hold at least 32 bits, unless a marker or the file's end comes first.
__device__ __forceinline__ void fill(const File& file, State& state) {
    while (state.held < 32 && state.next < file.length) {
        const int byte = __ldg(file.bytes + state.next);
        if (byte == 0xFF && byte_at(file, state.next + 1)) return;
        state.bits |= u64(byte) << (56 - state.held);
        state.held += 8, state.next += byte == 0xFF ? 2 : 1;
    }
}

// Read symbols until the reader has passed byte `stop`.
__device__ Segment walk(const File& file, const Header& header, State state, int stop) {
    fill(file, state);
    Segment found = {state, state, 0, 0};
    const unsigned choices = header.choices;
    const int period = header.period;
    for (; state.next < stop; fill(file, state)) {
        const Huffman& table = header.tables[choices >> (4 * state.block + (state.coefficient ? 2 : 0)) & 3];
        const int entry = table.quick[state.bits >> (64 - QUICK_BITS)];
        int length = entry >> 8, symbol = entry & 255;
        if (!entry) {
            for (length = QUICK_BITS + 1; length <= 16 && int(state.bits >> (64 - length)) >= table.limit[length];) ++length;
            if (length <= 16) symbol = byte_at(file, max(table.symbols + table.offset[length] + int(state.bits >> (64 - length)), 0));
        }
        const int used = length + (symbol & 15);
        if (used > state.held) {  // only padding is left before a marker
            while (byte_at(file, state.next + 1) == 0xFF) ++state.next;
            state = {0, (byte_at(file, state.next + 1) & 0xF8) == 0xD0 ? state.next + 2 : ENDED, 0, 0, 0, 0};
            continue;
        }
        found.bad_codes += length > 16;
        state.bits <<= used, state.held -= used;
        const bool ends_block = state.coefficient && !(symbol & 15) && symbol != 0xF0;
        state.coefficient += ends_block ? 64 : state.coefficient ? 1 + (symbol >> 4) : 1;
        if (state.coefficient >= 64) {
            state.coefficient = 0, state.block = state.block + 1 < period ? state.block + 1 : 0;
            found.blocks += !found.bad_codes;
        }
    }
    found.exit = state;
    return found;
}

// The last segment runs on until the reader has used up its bits.
__device__ __forceinline__ int end_of(const File& file, int segment) {
    return (segment + 1) * SEGMENT < file.length ? (segment + 1) * SEGMENT : ENDED;
}

extern "C" __global__ void count_segments(const File* __restrict__ files, const Header* __restrict__ headers, Segment* segments) {
    const File file = files[blockIdx.y];
    const Header& header = headers[blockIdx.y];
    const int segment = blockIdx.x * blockDim.x + threadIdx.x;
    if (segment * SEGMENT >= file.length || !header.start) return;
    const State guess = {0, max(segment * SEGMENT - RUN_UP, header.start), 0, 0, 0, 0};
    const State entry = walk(file, header, guess, segment * SEGMENT).exit;
    segments[file.first_segment + segment] = walk(file, header, entry, end_of(file, segment));
}

extern "C" __global__ void mend_segments(const File* __restrict__ files, const Header* __restrict__ headers,
                                         const Segment* __restrict__ before, Segment* after) {
    const File file = files[blockIdx.y];
    const int segment = blockIdx.x * blockDim.x + threadIdx.x, at = file.first_segment + segment;
    if (segment * SEGMENT >= file.length || !headers[blockIdx.y].start) return;
    const bool follows = !segment || before[at].entry == before[at - 1].exit;
    after[at] = follows ? before[at] : walk(file, headers[blockIdx.y], before[at - 1].exit, end_of(file, segment));
}

// One thread for each file, in a block of its own so that none waits for another's recount.
extern "C" __global__ void judge_files(const File* __restrict__ files, const Header* __restrict__ headers,
                                       const Segment* __restrict__ segments, int* whole) {
    const File file = files[blockIdx.x];
    const Header& header = headers[blockIdx.x];
    State state = {0, header.start, 0, 0, 0, 0};
    int blocks = 0, bad_codes = 0;
    for (int segment = 0; header.start && !bad_codes && segment * SEGMENT < file.length; ++segment) {
        Segment counted = segments[file.first_segment + segment];
        fill(file, state);
        if (!(counted.entry == state)) counted = walk(file, header, state, end_of(file, segment));
        state = counted.exit, blocks += counted.blocks, bad_codes += counted.bad_codes;
    }
    whole[blockIdx.x] = header.start && blocks >= header.blocks;
}
