// Subnormal float32 numbers, which GPUs take for zero in these shaders.
//
// With FLUSHES, the shaders mark one as NaN. A sum that comes out as NaN is then done again by one thread,
// with multiply-adds that move small numbers into the normal range by their bits.

const SIGN = 0x80000000u;
const UP = 0x1p64f;
const DOWN = 0x1p-64f;

fn size_of(x: f32) -> u32 {
    return bitcast<u32>(x) & ~SIGN;
}

fn are_subnormal(bits: vec4<u32>) -> vec4<bool> {
    return bits * 2 - 1 < vec4(0xfffffe);
}

fn is_subnormal(bits: u32) -> bool {
    return are_subnormal(vec4(bits)).x;
}

fn marked(x: vec4<f32>) -> vec4<f32> {
    let bits = bitcast<vec4<u32>>(x);
    let is_lost = vec4(FLUSHES) & are_subnormal(bits);
    return bitcast<vec4<f32>>(select(bits, bits | vec4(0x7f800000), is_lost));
}

fn is_spoilt(sum: f32) -> bool {
    return FLUSHES && size_of(sum) > 0x7f800000;
}

fn raised(x: f32) -> f32 {
    let small = bitcast<u32>(f32(size_of(x)) * 0x1p-85f) | (bitcast<u32>(x) & SIGN);
    return select(x * UP, bitcast<f32>(small), is_subnormal(bitcast<u32>(x)));
}

fn lowered(x: f32) -> f32 {
    if size_of(x) >= bitcast<u32>(0x1p-62f) {
        return x * DOWN;
    }
    return bitcast<f32>(u32(round(abs(x) * 0x1p85f)) | (bitcast<u32>(x) & SIGN));
}

// Where no number is subnormal, it gives the bits of a plain multiply-add.
fn careful_multiply_add(x: f32, y: f32, sum: f32) -> f32 {
    let in_order = size_of(x) <= size_of(y);
    let small = select(y, x, in_order);
    let large = select(x, y, in_order);
    if FLUSHES && max(size_of(x * y), size_of(sum)) < size_of(1) {
        return lowered(fma(raised(small), large, raised(sum)));
    }
    if FLUSHES && is_subnormal(bitcast<u32>(small)) {
        return fma(raised(small) * large, DOWN, sum);
    }
    return fma(x, y, sum);
}
