// Copies decoded images into the pool: shrinks them, packs each pixel into a word, adds the frame.
//
// A thread walks BAND rows of one output column; a warp runs along x. Per pixel: 3 B x the factors loaded, 4 B stored.
#include "plan.cuh"
#include "pixels.cuh"

constexpr int BAND = 16;
constexpr int LANES = 32;  // each lane of a warp adds to its own sums, so no two of its atomics collide

// Mirrors INGEST in ingest.py.
struct Ingest {
    const unsigned char* decoded;  // height x width x 3, at any byte address
    Source* source;
    int width, height, kept_width, kept_height;
    int factor_x, factor_y;  // of the blocks that are averaged; 0 to sample bilinearly
};
static_assert(sizeof(Ingest) == 40, "Ingest must match INGEST");

__device__ __forceinline__ unsigned average(unsigned long long sum, unsigned long long count) {
    return unsigned((sum + count / 2) / count);
}

__device__ __forceinline__ const unsigned char* decoded_at(const Ingest& job, int x, int y) {
    return job.decoded + ((long long)y * job.width + x) * 3;
}

// A last, partial block repeats the one before it.
__device__ __forceinline__ void average_block(unsigned (&rgb)[3], const Ingest& job, int x, int y) {
    const int left = min(x * job.factor_x, job.width / job.factor_x * job.factor_x - job.factor_x);
    const int top = min(y * job.factor_y, job.height / job.factor_y * job.factor_y - job.factor_y);
    unsigned long long sums[3] = {};
    for (int down = 0; down < job.factor_y; ++down)
        for (int across = 0; across < job.factor_x; ++across)
            for (int c = 0; c < 3; ++c) sums[c] += __ldg(decoded_at(job, left + across, top + down) + c);
    for (int c = 0; c < 3; ++c) rgb[c] = average(sums[c], job.factor_x * job.factor_y);
}

__device__ __forceinline__ void sample(unsigned (&rgb)[3], const Ingest& job, int x, int y) {
    const float across = clamped((x + 0.5f) * job.width / job.kept_width - 0.5f, 0.0f, job.width - 1.0f);
    const float down = clamped((y + 0.5f) * job.height / job.kept_height - 0.5f, 0.0f, job.height - 1.0f);
    const int left = int(across), top = int(down), right = min(left + 1, job.width - 1), below = min(top + 1, job.height - 1);
    for (int c = 0; c < 3; ++c) {
        const auto row = [&](int at) { return mix(decoded_at(job, left, at)[c], decoded_at(job, right, at)[c], across - left); };
        rgb[c] = rounded(mix(row(top), row(below), down - top)) & 255;
    }
}

// `sums` is zeroed, images x 3 x LANES.
extern "C" __global__ void ingest(const Ingest* __restrict__ jobs, unsigned long long* sums, int grey) {
    const Ingest job = jobs[blockIdx.z];
    const int x = blockIdx.x * blockDim.x + threadIdx.x, top = blockIdx.y * BAND;
    if (x >= job.kept_width || top >= job.kept_height) return;
    const bool as_it_is = job.kept_width == job.width && job.kept_height == job.height;

    unsigned totals[3] = {};
    for (int y = top; y < min(top + BAND, job.kept_height); ++y) {
        unsigned rgb[3];
        if (as_it_is)
            for (int c = 0; c < 3; ++c) rgb[c] = __ldg(decoded_at(job, x, y) + c);
        else if (job.factor_x) average_block(rgb, job, x, y);
        else sample(rgb, job, x, y);
        if (grey) rgb[0] = rgb[1] = rgb[2] = luma(rgb[0], rgb[1], rgb[2]);
        *pixel_at(job.source, job.kept_width, x, y) = rgb[0] | rgb[1] << 8 | rgb[2] << 16;
        for (int c = 0; c < 3; ++c) totals[c] += rgb[c];
    }
    for (int c = 0; c < 3; ++c) atomicAdd(sums + (blockIdx.z * 3 + c) * LANES + x % LANES, (unsigned long long)totals[c]);
}

// One block for each image. Every thread works out the mean, then takes its share of the frame.
extern "C" __global__ void write_frames(const Ingest* __restrict__ jobs, const unsigned long long* sums) {
    const Ingest job = jobs[blockIdx.x];
    const int width = job.kept_width, height = job.kept_height;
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
