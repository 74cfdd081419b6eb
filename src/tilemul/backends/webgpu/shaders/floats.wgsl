// float32 and float16, summed in float32. Neither needs the adapter to have an f16 type.

alias Sum = f32;

fn multiply_add(x: vec4<f32>, y: vec4<f32>, sum: vec4<f32>) -> vec4<f32> {
    return fma(x, y, sum);
}

fn decoded(bits: u32, width: u32) -> f32 {
    if width == 16 {
        return unpack2x16float(bits).x;
    }
    return bitcast<f32>(bits);
}

fn encoded(value: f32, width: u32) -> u32 {
    if width == 16 {
        return nearest_half(bitcast<u32>(value));
    }
    return bitcast<u32>(value);
}

// Ties go to even. pack2x16float may round either way, and is undefined where it overflows.
fn nearest_half(bits: u32) -> u32 {
    let size = bits & 0x7fffffff;
    let exponent = size >> 23;
    let is_normal = exponent > 112;
    let digits = select((size & 0x7fffff) | 0x800000, size - (112u << 23), is_normal);
    let dropped = select(min(126 - exponent, 25), 13, is_normal);
    let rounded = (digits + (1u << (dropped - 1)) - 1 + ((digits >> dropped) & 1)) >> dropped;
    return ((bits >> 16) & 0x8000) | select(min(rounded, 0x7c00), 0x7e00, size > 0x7f800000);
}
