// An operand's numbers, four at a time. Its memory is bound a second time for the wide loads.

@group(0) @binding(A_BINDING + 1) var<storage, read> a_quads: array<vec4<u32>>;

fn a_number(at: i32) -> Sum {
    return decoded(a_load(at), A_BITS);
}

// The numbers from `at` on, `step` apart. All but the first `count` are zero, whatever lies there.
// With A_WIDE, the step is 1 and `at` is a multiple of 4.
fn a_quad(at: i32, step: i32, count: i32) -> vec4<Sum> {
    var bits = vec4(0u);
    if count > 0 {
        if !A_WIDE {
            let places = at + step * min(vec4(0, 1, 2, 3), vec4(count - 1));
            bits = vec4(a_load(places.x), a_load(places.y), a_load(places.z), a_load(places.w));
        } else if A_BITS == 32 {
            bits = a_quads[u32(at) / 4];
        } else {
            let eight = a_quads[u32(at) / 8];
            bits = select(eight.xxyy, eight.zzww, (at & 4) != 0) >> vec4(0, 16, 0, 16);
        }
        bits = select(vec4(0u), bits, vec4(0, 1, 2, 3) < vec4(count));
    }
    return vec4(
        decoded(bits.x, A_BITS), decoded(bits.y, A_BITS),
        decoded(bits.z, A_BITS), decoded(bits.w, A_BITS),
    );
}
