// 32-bit integers. Wrapping sums and products have the same bits with and without a sign.

alias Sum = u32;

fn multiply_add(x: vec4<u32>, y: vec4<u32>, sum: vec4<u32>) -> vec4<u32> {
    return x * y + sum;
}

fn decoded(bits: u32, width: u32) -> u32 {
    return bits;
}

fn encoded(value: u32, width: u32) -> u32 {
    return value;
}

// No integer needs the care that subnormals.wgsl takes.

fn marked(x: vec4<u32>) -> vec4<u32> {
    return x;
}

fn is_spoilt(sum: u32) -> bool {
    return false;
}

fn careful_multiply_add(x: u32, y: u32, sum: u32) -> u32 {
    return x * y + sum;
}
