// Arithmetic on single pixels, whose channels are floats in 0..255.

// Conversions between integers and floats run at an eighth of the rate of additions, so both directions go through
// the bits of 2^23 + n, whose mantissa is n.
constexpr float BIAS = 8388608.0f;
constexpr unsigned BIAS_BITS = 0x4B000000u;

__device__ __forceinline__ float biased(unsigned word, int channel) {
    return __uint_as_float(__byte_perm(BIAS_BITS, word, 0x3004 + channel));
}

__device__ __forceinline__ float3 unpack(unsigned word) {
    return make_float3(biased(word, 0) - BIAS, biased(word, 1) - BIAS, biased(word, 2) - BIAS);
}

// The nearest whole level is in the low byte.
__device__ __forceinline__ unsigned rounded(float level) { return __float_as_uint(level + BIAS); }

__device__ __forceinline__ unsigned pack(float a, float b, float c, float d) {
    return __byte_perm(__byte_perm(rounded(a), rounded(b), 0x40), __byte_perm(rounded(c), rounded(d), 0x40), 0x5410);
}

__device__ __forceinline__ unsigned pack(float3 rgb) { return pack(rgb.x, rgb.y, rgb.z, 0.0f); }

__device__ __forceinline__ float mix(float a, float b, float share) { return fmaf(share, b - a, a); }

// The four pixels round a point: top left, top right, bottom left, bottom right.
struct Taps {
    unsigned words[4];
    float across, down;

    // The bias cancels in the differences.
    __device__ __forceinline__ float level(int channel) const {
        const float a = biased(words[0], channel), b = biased(words[1], channel);
        const float c = biased(words[2], channel), d = biased(words[3], channel);
        return mix(fmaf(across, b - a, a - BIAS), fmaf(across, d - c, c - BIAS), down);
    }

    __device__ __forceinline__ float3 blended() const { return make_float3(level(0), level(1), level(2)); }
};

__device__ __forceinline__ float clamped(float value, float low, float high) { return fminf(fmaxf(value, low), high); }

// BT.601, as OpenCV rounds it.
__device__ __forceinline__ unsigned luma(unsigned red, unsigned green, unsigned blue) {
    return (9798 * red + 19235 * green + 3735 * blue + 16384) >> 15;
}

// Mirrored into first..last without repeating the edge.
__device__ __forceinline__ int reflected(int at, int first, int last) {
    if (first == last) return first;
    while (at < first || at > last) at = at < first ? 2 * first - at : 2 * last - at;
    return at;
}

// One tile's view of its source, held in registers.
struct Sampler {
    const unsigned* corner;
    unsigned pitch;
    float4 map, limits;  // in pixels from the centre of the frame's corner

    __device__ __forceinline__ Sampler(const Tile& tile) {
        const int2 size = __ldg((const int2*)tile.address);
        const float4 to_source = tile.to_source, clamp = tile.clamp;
        const float right = float(size.x + 1), bottom = float(size.y + 1);
        corner = pixel_at(tile.address, size.x, -1, -1);
        pitch = size.x + FRAME;
        map = make_float4(to_source.x, to_source.y, to_source.z + 0.5f, to_source.w + 0.5f);
        limits = make_float4(fmaxf(clamp.x + 1.0f, 0.0f), fmaxf(clamp.y + 1.0f, 0.0f), clamped(clamp.z, 0.0f, right),
                             clamped(clamp.w, 0.0f, bottom));
    }

    // Within the frame for any point of the layer, even NaN.
    __device__ __forceinline__ Taps operator()(float2 point) const {
        const float x = clamped(fmaf(point.x, map.x, map.z), limits.x, limits.z);
        const float y = clamped(fmaf(point.y, map.y, map.w), limits.y, limits.w);
        const float column = __fadd_rd(x, BIAS), row = __fadd_rd(y, BIAS);
        const unsigned index = (__float_as_uint(row) - BIAS_BITS) * pitch + (__float_as_uint(column) - BIAS_BITS);
        const unsigned *const above = corner + index, *const below = corner + (index + pitch);
        return {{__ldg(above), __ldg(above + 1), __ldg(below), __ldg(below + 1)}, x - (column - BIAS), y - (row - BIAS)};
    }
};

__device__ __forceinline__ bool changes(float3 colour) { return colour.x != 0.0f || colour.y != 1.0f || colour.z != 1.0f; }

// One approximate instruction, for a positive number.
__device__ __forceinline__ float reciprocal(float value) { return __fdividef(1.0f, value); }

// Turn the hue by colour.x of the circle; scale saturation and value by colour.y and colour.z.
__device__ __forceinline__ float3 recoloured(float3 rgb, float3 colour) {
    constexpr float TINY = 1e-12f, WHOLE = 1.5f * BIAS;  // adding WHOLE rounds a number of either sign
    const float top = fmaxf(rgb.x, fmaxf(rgb.y, rgb.z)), range = top - fminf(rgb.x, fminf(rgb.y, rgb.z));
    // The hue is in sixths of the circle. Plain selects, since nested conditions would compile to branches.
    const float turn = 6.0f * colour.x, per_level = reciprocal(range + TINY);
    const float near_red = fmaf(rgb.y - rgb.z, per_level, turn);
    const float near_green = fmaf(rgb.z - rgb.x, per_level, turn + 2.0f);
    float hue = fmaf(rgb.x - rgb.y, per_level, turn + 4.0f);
    hue = top == rgb.y ? near_green : hue;
    hue = top == rgb.x ? near_red : hue;
    hue = fmaf(fmaf(hue, 1.0f / 6.0f, WHOLE) - WHOLE, -6.0f, hue);  // into -3..3
    const float value = fminf(top * colour.z, 255.0f);
    const float chroma = value * __saturatef(range * colour.y * reciprocal(top + TINY));
    // A channel is full within one sixth of its primary, and falls to the minimum over the next.
    return make_float3(fmaf(-chroma, __saturatef(fabsf(hue) - 1.0f), value),
                       fmaf(-chroma, __saturatef(2.0f - fabsf(hue + 1.0f)), value),
                       fmaf(-chroma, __saturatef(2.0f - fabsf(hue - 1.0f)), value));
}

__device__ __forceinline__ float grey_of(float3 rgb) { return fmaf(0.299f, rgb.x, fmaf(0.587f, rgb.y, 0.114f * rgb.z)); }

// Scale the distance from a grey level.
__device__ __forceinline__ float3 stretched(float3 rgb, float grey, float gain) {
    const auto level = [&](float value) { return clamped(mix(grey, value, gain), 0.0f, 255.0f); };
    return make_float3(level(rgb.x), level(rgb.y), level(rgb.z));
}

// `mean` is the source's mean grey.
__device__ __forceinline__ float3 toned(float3 rgb, const Tone& tone, float3 colour, float mean) {
    mean = fminf(mean * tone.brightness, 255.0f);
    rgb = stretched(stretched(rgb, 0.0f, tone.brightness), mean, tone.contrast);
    rgb = stretched(rgb, grey_of(rgb), tone.saturation);
    rgb = stretched(changes(colour) ? recoloured(rgb, colour) : rgb, mean, tone.late_contrast);
    const auto channel = [&](int i) { return tone.channels[i] == 0 ? rgb.x : tone.channels[i] == 1 ? rgb.y : rgb.z; };
    return make_float3(channel(0), channel(1), channel(2));
}

// See gpumosaic/plan/noise.py.
__device__ __forceinline__ float3 noisy(float3 rgb, float deviation, unsigned pixel, unsigned seed, const float* table) {
    unsigned bits = (pixel * 0x9E3779B9u) ^ seed;
    bits = (bits ^ (bits >> 16)) * 0x7FEB352Du;
    bits = (bits ^ (bits >> 15)) * 0x846CA68Bu;
    bits ^= bits >> 16;
    const auto shifted = [&](float level, int channel) {
        return clamped(fmaf(__ldg(table + (bits >> (10 * channel) & 1023)), deviation, level), 0.0f, 255.0f);
    };
    return make_float3(shifted(rgb.x, 0), shifted(rgb.y, 1), shifted(rgb.z, 2));
}
