// Tile-based Gaussian splatting: project, list the splats of each tile, sort them by depth, blend.
// It uses nothing that slangtorch lacks.

import splatting_projection;

// Each pixel looks at every splat of its tile, so small tiles suit small splats.
static const int TILE = 8;
static const int BATCH = TILE * TILE;
static const float FAINTEST = 1.0 / 255;
static const float DENSEST = 0.99;
static const float OPAQUE = 1e-4;

uint3 threadId() { return cudaThreadIdx() + cudaBlockIdx() * cudaBlockDim(); }

[Differentiable]
float3 load3(DiffTensorView view, uint row, uint first)
{
    return float3(view[row, first], view[row, first + 1], view[row, first + 2]);
}

// Outside these tiles the splat is too faint to be blended, so tiles leave no seams.
int4 tilesTouched(Ellipse e, float opacity, float2 size)
{
    float2 reach = sqrt(2 * log(opacity / FAINTEST) * e.covariance.xz);
    float4 box = float4(floor((e.centre - reach) / TILE), ceil((e.centre + reach) / TILE));
    return int4(clamp(box, 0, ceil(size / TILE).xyxy));
}

// camera: (3, 4), world to camera. splats: (n, 6), the centre, inverse covariance and opacity.
// boxes: (n, 4), the tiles that a splat touches, from the first to one past the last.
[AutoPyBindCUDA]
[CUDAKernel]
[Differentiable]
void project(DiffTensorView means, DiffTensorView logScales, DiffTensorView rotations,
             DiffTensorView logitOpacities, TensorView<float> camera, no_diff float focal,
             int width, int height, DiffTensorView splats, TensorView<float> depths,
             TensorView<int> boxes)
{
    uint i = threadId().x;
    if (i >= means.size(0))
        return;
    float3x3 view = no_diff float3x3(camera[0, 0], camera[0, 1], camera[0, 2],
                                     camera[1, 0], camera[1, 1], camera[1, 2],
                                     camera[2, 0], camera[2, 1], camera[2, 2]);
    float3 origin = no_diff float3(camera[0, 3], camera[1, 3], camera[2, 3]);
    float3 position = mul(view, load3(means, i, 0)) + origin;
    float opacity = 1 / (1 + exp(-logitOpacities[i]));
    bool visible = position.z > NEAR && opacity > FAINTEST;
    position.z = max(position.z, NEAR);

    float4 rotation = float4(load3(rotations, i, 0), rotations[i, 3]);
    float2 size = float2(width, height);
    Ellipse e = toScreen(position, exp(load3(logScales, i, 0)), rotation, view, focal, size);
    float3 c = e.covariance;
    float3 inverse = float3(c.z, -c.y, c.x) / (c.x * c.z - c.y * c.y);
    splats[i, 0] = e.centre.x;
    splats[i, 1] = e.centre.y;
    splats[i, 2] = inverse.x;
    splats[i, 3] = inverse.y;
    splats[i, 4] = inverse.z;
    splats[i, 5] = opacity;

    int4 box = visible ? no_diff tilesTouched(e, opacity, size) : int4(0);
    depths[i] = detach(position.z);
    boxes[i, 0] = box.x;
    boxes[i, 1] = box.y;
    boxes[i, 2] = box.z;
    boxes[i, 3] = box.w;
}

// counts: one for each tile, zero to begin with.
[AutoPyBindCUDA]
[CUDAKernel]
void countSplats(TensorView<int> boxes, int tilesAcross, TensorView<int> counts)
{
    uint i = threadId().x;
    if (i >= boxes.size(0))
        return;
    int left = boxes[i, 0], right = boxes[i, 2], bottom = boxes[i, 3], before;
    for (int y = boxes[i, 1]; y < bottom; y++)
        for (int x = left; x < right; x++)
            counts.InterlockedAdd(y * tilesAcross + x, 1, before);
}

// Fill each tile's part of the queue, in any order, while its count goes back down to zero.
// An entry has the depth above the splat's number. Positive floats sort as their bits do.
[AutoPyBindCUDA]
[CUDAKernel]
void listSplats(TensorView<int> boxes, TensorView<float> depths, int tilesAcross,
                TensorView<int> starts, TensorView<int> counts, TensorView<int64_t> queue)
{
    uint i = threadId().x;
    if (i >= boxes.size(0))
        return;
    int64_t entry = int64_t(asint(depths[i])) << 32 | i;
    int left = boxes[i, 0], right = boxes[i, 2], bottom = boxes[i, 3], before;
    for (int y = boxes[i, 1]; y < bottom; y++)
        for (int x = left; x < right; x++)
        {
            counts.InterlockedAdd(y * tilesAcross + x, -1, before);
            queue[starts[y * tilesAcross + x] + before - 1] = entry;
        }
}

// A bitonic sort, with one block for each tile. Every exchange moves the smaller entry to the
// front, so the count need not be a power of two.
[AutoPyBindCUDA]
[CUDAKernel]
void sortTiles(TensorView<int> starts, TensorView<int64_t> queue)
{
    uint first = starts[cudaBlockIdx().x], count = starts[cudaBlockIdx().x + 1] - first;
    for (uint sorted = 1; sorted < count; sorted *= 2)
        for (uint gap = sorted; gap > 0; gap /= 2)
        {
            for (uint pair = cudaThreadIdx().x; pair < count; pair += cudaBlockDim().x)
            {
                uint i = 2 * pair - (pair & (gap - 1));
                uint j = i ^ (gap == sorted ? 2 * gap - 1 : gap);
                if (j >= count)
                    continue;
                int64_t near = queue[first + i], far = queue[first + j];
                if (far < near)
                {
                    queue[first + i] = far;
                    queue[first + j] = near;
                }
            }
            GroupMemoryBarrierWithGroupSync();
        }
}

struct Splat : IDifferentiable
{
    float2 centre;
    float3 inverse;
    float opacity;
    float3 colour;
};

[Differentiable]
Splat loadSplat(DiffTensorView splats, DiffTensorView colours, uint i)
{
    Splat splat;
    splat.centre = float2(splats[i, 0], splats[i, 1]);
    splat.inverse = load3(splats, i, 2);
    splat.opacity = splats[i, 5];
    splat.colour = load3(colours, i, 0);
    return splat;
}

[Differentiable]
float alphaAt(Splat splat, no_diff float2 pixel)
{
    float2 d = pixel - splat.centre;
    float power = dot(splat.inverse, float3(d.x * d.x, 2 * d.x * d.y, d.y * d.y));
    return min(splat.opacity * exp(-0.5 * power), DENSEST);
}

groupshared Splat batch[BATCH];
groupshared int batchIds[BATCH];
groupshared int finished;

// Walk a tile's splats from front to back, a batch at a time. Going backward, the `final` colour
// less the sum so far is what the splats behind contribute, so nothing else had to be saved.
float3 walk<let BACKWARD : bool>(DiffTensorView splats, DiffTensorView colours,
                                 TensorView<int64_t> queue, TensorView<int> starts, uint2 size,
                                 float3 final, float3 gradient)
{
    uint lane = cudaThreadIdx().y * TILE + cudaThreadIdx().x;
    uint tile = cudaBlockIdx().y * ((size.x + TILE - 1) / TILE) + cudaBlockIdx().x;
    float2 pixel = float2(threadId().xy) + 0.5;
    float3 sum = 0;
    float transmittance = all(threadId().xy < size) ? 1 : 0;
    bool counted = false;
    if (lane == 0)
        finished = 0;
    GroupMemoryBarrierWithGroupSync();

    int end = starts[tile + 1];
    for (int start = starts[tile]; start < end; start += BATCH)
    {
        bool done = transmittance < OPAQUE;
        if (done && !counted)
            InterlockedAdd(finished, 1);
        counted = done;
        GroupMemoryBarrierWithGroupSync();
        if (finished == BATCH)
            break;
        if (start + lane < end)
        {
            batchIds[lane] = int(queue[start + lane]);
            batch[lane] = loadSplat(splats, colours, batchIds[lane]);
        }
        GroupMemoryBarrierWithGroupSync();

        for (int k = 0; k < min(BATCH, end - start) && transmittance >= OPAQUE; k++)
        {
            Splat splat = batch[k];
            float alpha = alphaAt(splat, pixel);
            if (alpha < FAINTEST)
                continue;
            float weight = alpha * transmittance;
            sum += weight * splat.colour;
            if (BACKWARD)
            {
                float3 change = transmittance * splat.colour - (final - sum) / (1 - alpha);
                var pair = diffPair(splat);
                bwd_diff(alphaAt)(pair, pixel, dot(change, gradient));
                Splat.Differential d = pair.d;
                d.colour = weight * gradient;
                bwd_diff(loadSplat)(splats, colours, batchIds[k], d);
            }
            transmittance -= weight;
        }
    }
    return sum;
}

void blendDerivative(DiffTensorView splats, DiffTensorView colours, TensorView<int64_t> queue,
                     TensorView<int> starts, DiffTensorView image)
{
    uint x = threadId().x, y = threadId().y;
    uint2 size = uint2(image.size(1), image.size(0));
    float3 colour = 0, gradient = 0;
    if (x < size.x && y < size.y)
        for (uint c = 0; c < 3; c++)
        {
            colour[c] = image.primal[y, x, c];
            gradient[c] = image.diff.diff[y, x, c];
        }
    walk<true>(splats, colours, queue, starts, size, colour, gradient);
}

// Launch it with one block of TILE by TILE threads for each tile.
[AutoPyBindCUDA]
[CUDAKernel]
[BackwardDerivative(blendDerivative)]
void blend(DiffTensorView splats, DiffTensorView colours, TensorView<int64_t> queue,
           TensorView<int> starts, DiffTensorView image)
{
    uint x = threadId().x, y = threadId().y;
    uint2 size = uint2(image.size(1), image.size(0));
    float3 colour = walk<false>(splats, colours, queue, starts, size, 0, 0);
    if (x < size.x && y < size.y)
        for (uint c = 0; c < 3; c++)
            image[y, x, c] = colour[c];
}
