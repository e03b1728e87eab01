// Copies decoded images into the pool: shrinks them by whole factors, packs each pixel into a word, adds the frame.
//
// A thread walks BAND rows of one output column; a warp runs along x. Per pixel: 3 B x the factors loaded, 4 B stored.
#include "plan.cuh"

constexpr int BAND = 16;
constexpr int LANES = 32;  // each lane of a warp adds to its own sums, so no two of its atomics collide

// Mirrors INGEST in ingest.py.
struct Ingest {
    const unsigned char* decoded;  // height x width x 3, at any byte address
    Source* source;
    int width, height, factor_x, factor_y;
};
static_assert(sizeof(Ingest) == 32, "Ingest must match INGEST");

__device__ __forceinline__ int shrunk(int length, int factor) { return (length + factor - 1) / factor; }

__device__ __forceinline__ unsigned average(unsigned long long sum, unsigned long long count) {
    return unsigned((sum + count / 2) / count);
}

// `sums` is zeroed, images x 3 x LANES.
extern "C" __global__ void ingest(const Ingest* __restrict__ jobs, unsigned long long* sums, int grey) {
    const Ingest job = jobs[blockIdx.z];
    const int width = shrunk(job.width, job.factor_x), height = shrunk(job.height, job.factor_y);
    const int x = blockIdx.x * blockDim.x + threadIdx.x, top = blockIdx.y * BAND;
    if (x >= width || top >= height) return;
    // A last, partial block repeats the one before it.
    const int left = min(x, job.width / job.factor_x - 1) * job.factor_x, last_row = job.height / job.factor_y - 1;
    const int area = job.factor_x * job.factor_y;

    unsigned totals[3] = {};
    for (int y = top; y < min(top + BAND, height); ++y) {
        const unsigned char* row = job.decoded + ((long long)min(y, last_row) * job.factor_y * job.width + left) * 3;
        unsigned long long block[3] = {};
        for (int down = 0; down < job.factor_y; ++down, row += 3LL * job.width)
            for (int across = 0; across < job.factor_x; ++across)
                for (int c = 0; c < 3; ++c) block[c] += __ldg(row + 3 * across + c);
        unsigned rgb[3];
        for (int c = 0; c < 3; ++c) rgb[c] = area == 1 ? unsigned(block[c]) : average(block[c], area);
        if (grey) rgb[0] = rgb[1] = rgb[2] = (9798 * rgb[0] + 19235 * rgb[1] + 3735 * rgb[2] + 16384) >> 15;  // BT.601
        *pixel_at(job.source, width, x, y) = rgb[0] | rgb[1] << 8 | rgb[2] << 16;
        for (int c = 0; c < 3; ++c) totals[c] += rgb[c];
    }
    for (int c = 0; c < 3; ++c) atomicAdd(sums + (blockIdx.z * 3 + c) * LANES + x % LANES, (unsigned long long)totals[c]);
}

// One block for each image. Every thread works out the mean, then takes its share of the frame.
extern "C" __global__ void write_frames(const Ingest* __restrict__ jobs, const unsigned long long* sums) {
    const Ingest job = jobs[blockIdx.x];
    const int width = shrunk(job.width, job.factor_x), height = shrunk(job.height, job.factor_y);
    unsigned mean = 0;
    for (int c = 0; c < 3; ++c) {
        unsigned long long sum = 0;
        for (int lane = 0; lane < LANES; ++lane) sum += sums[(blockIdx.x * 3 + c) * LANES + lane];
        mean |= average(sum, (unsigned long long)width * height) << (8 * c);
    }
    for (int side = 0; side < FRAME; ++side) {
        for (int x = int(threadIdx.x) - 1; x < width + 2; x += blockDim.x)
            *pixel_at(job.source, width, x, side ? height + side - 1 : -1) = mean;
        for (int y = threadIdx.x; y < height; y += blockDim.x)
            *pixel_at(job.source, width, side ? width + side - 1 : -1, y) = mean;
    }
    if (threadIdx.x == 0) *job.source = {width, height, {}};
}
