// Finishes a result whose sum is spoilt: see subnormals.wgsl.

fn sum_again(index: vec4<i32>, row: i32, column: i32, segment: i32) {
    let at = address(work.c, index, row, column) + segment * work.segment;
    let left = address(work.a, index, row, 0);
    let right = address(work.b, index, 0, column);
    var sum = started(at);
    for (var k = segment * work.depth; k < min((segment + 1) * work.depth, work.k); k++) {
        sum = careful_multiply_add(a_number(left + k * work.a.k), b_number(right + k * work.b.k), sum);
    }
    finish(at, sum);
}
