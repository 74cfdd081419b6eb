// How a sum starts and ends.

@group(0) @binding(1) var<uniform> factors: vec2<Sum>; // alpha and beta

// A sum that is too long for one dispatch carries on from what the last one stored.
fn started(at: i32) -> Sum {
    if RESUMES {
        return decoded(c_load(at), C_BITS);
    }
    return Sum();
}

// The same for the start of a sum that may be done again.
fn marked_start(at: i32) -> Sum {
    return marked(vec4(started(at))).x;
}

fn finish(at: i32, sum: Sum) {
    var value = select(sum, factors.x * sum, work.scales != 0);
    if ADDS {
        value += factors.y * decoded(c_load(at), C_BITS);
    }
    c_store(at, encoded(value, C_BITS));
}
