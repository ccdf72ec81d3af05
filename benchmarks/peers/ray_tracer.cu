// The ray tracer in CUDA C, operation for operation. ray_tracer_cupy.py defines the app's constants.

struct Vec3 { double x, y, z; };
struct Sphere { Vec3 centre; double radius; Vec3 colour; double mirror, index; };
struct Camera { Vec3 eye, ahead, right, up; };

#define MISS 1e300

__device__ inline Vec3 operator+(Vec3 a, Vec3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ inline Vec3 operator-(Vec3 a, Vec3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline Vec3 operator-(Vec3 a) { return {-a.x, -a.y, -a.z}; }
__device__ inline Vec3 operator*(Vec3 a, double scale) { return {a.x * scale, a.y * scale, a.z * scale}; }
__device__ inline Vec3 tinted(Vec3 a, Vec3 b) { return {a.x * b.x, a.y * b.y, a.z * b.z}; }
__device__ inline double dot(Vec3 a, Vec3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ inline Vec3 unit(Vec3 a) { return a * (1.0 / sqrt(dot(a, a))); }

__device__ inline double distance_to(const Sphere& sphere, Vec3 origin, Vec3 direction)
{
    Vec3 offset = sphere.centre - origin;
    double along = dot(offset, direction);
    double square = sphere.radius * sphere.radius - dot(offset, offset) + along * along;
    if (square < 0.0) return MISS;
    double half_chord = sqrt(square);
    if (along - half_chord > NEAR) return along - half_chord;
    if (along + half_chord > NEAR) return along + half_chord;
    return MISS;
}

__device__ inline Vec3 sky(Vec3 direction)
{
    double rise = fmax(direction.y, 0.0);
    double spread = 1.0 + 150.0 * (1.0 - dot(direction, SUN));
    Vec3 gradient = HORIZON + (ZENITH - HORIZON) * (1.12 * rise / (rise + 0.12));
    return gradient + SUNLIGHT * (14.0 / (spread * spread * spread));
}

__device__ inline double sunshine(Vec3 point, const Sphere* __restrict__ spheres, int count)
{
    double share = 1.0;
    for (int k = 0; k < count; k++) {
        if (distance_to(spheres[k], point, SUN) != MISS) {
            if (spheres[k].index == 0.0) return 0.0;
            share *= 0.6;
        }
    }
    return share;
}

__device__ Vec3 trace(
    Vec3 origin, Vec3 direction, const Sphere* __restrict__ spheres, int count, int depth, double weight)
{
    int hit = -1;
    double distance = MISS;
    for (int k = 0; k < count; k++) {
        double reach = distance_to(spheres[k], origin, direction);
        if (reach < distance) {
            hit = k;
            distance = reach;
        }
    }
    if (hit < 0) return sky(direction);
    const Sphere& sphere = spheres[hit];
    Vec3 point = origin + direction * distance;
    Vec3 normal = unit(point - sphere.centre);
    bool inside = dot(direction, normal) > 0.0;
    if (inside) normal = -normal;
    double facing = -dot(direction, normal);
    double edge = 1.0 - facing;
    double reflected = sphere.mirror + 0.6 * (1.0 - sphere.mirror) * edge * edge * edge * edge * edge;

    Vec3 colour = {0.0, 0.0, 0.0};
    if (sphere.index > 0.0) {
        double ratio = inside ? sphere.index : 1.0 / sphere.index;
        double square = 1.0 - ratio * ratio * (1.0 - facing * facing);
        if (square < 0.0) {
            reflected = 1.0;
        } else if (depth > 0) {
            Vec3 bent = unit(direction * ratio + normal * (ratio * facing - sqrt(square)));
            colour = trace(point, bent, spheres, count, depth - 1, weight * (1.0 - reflected));
        }
    } else {
        colour = AMBIENT;
        double slant = dot(normal, SUN);
        if (slant > 0.0) colour = colour + SUNLIGHT * (slant * sunshine(point, spheres, count));
    }
    colour = tinted(colour, sphere.colour) * (1.0 - reflected);

    if (depth > 0 && weight * reflected > FAINT) {
        Vec3 bounced = unit(direction + normal * (2.0 * facing));
        colour = colour + trace(point, bounced, spheres, count, depth - 1, weight * reflected) * reflected;
    }

    double haze = HAZE * distance * distance;
    return colour + (HORIZON - colour) * (haze * haze / (1.0 + haze * haze));
}

extern "C" __global__ void shade(
    float* __restrict__ frame, int width, int height, const Camera* __restrict__ camera,
    const Sphere* __restrict__ spheres, int count, int depth)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x;
    int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    double across = (x + 0.5 - 0.5 * width) / height;
    double down = (y + 0.5 - 0.5 * height) / height;
    Vec3 direction = unit(camera->ahead + camera->right * across - camera->up * down);
    Vec3 colour = trace(camera->eye, direction, spheres, count, depth, 1.0);
    float* pixel = frame + 3 * ((long long)y * width + x);
    pixel[0] = colour.x;
    pixel[1] = colour.y;
    pixel[2] = colour.z;
}
