// One step of Adagrad. Each parameter is a weight and the sum of its squared gradients. The intrinsics
// round as Java does, so the result equals the CPU's bit for bit.
extern "C" __global__ void adagrad(float2* parameters, const float* gradients) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    float2 parameter = parameters[i];
    float gradient = gradients[i];
    parameter.y = __fmaf_rn(gradient, gradient, parameter.y);
    parameter.x = __fmaf_rn(-0.125f, __fdiv_rn(gradient, __fsqrt_rn(parameter.y)), parameter.x);
    parameters[i] = parameter;
}
