// Copies one step's labels out of their chunk: every column in one launch, with blockIdx.y picking the column.
constexpr int MOST_COLUMNS = 16;

// Mirrors COPY in labels.py.
struct Copy {
    const unsigned char* from;
    long long offset, bytes;
};

struct Copies {
    Copy of[MOST_COLUMNS];
};

extern "C" __global__ void copy_labels(Copies copies, unsigned char* __restrict__ out) {
    const Copy copy = copies.of[blockIdx.y];
    for (long long at = blockIdx.x * blockDim.x + threadIdx.x; at < copy.bytes; at += gridDim.x * blockDim.x)
        out[copy.offset + at] = copy.from[at];
}
