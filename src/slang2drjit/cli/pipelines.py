"""Draw the preview of an export into a texture, through SlangPy."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import slangpy as spy

from ..targets.shaders.preview import BALLS, for_the_window

_FORMAT, _KINDS = spy.Format.rgba8_unorm, spy.AccelerationStructureKind


class Preview(NamedTuple):
    kind: str
    name: str  # of the function
    roles: Sequence[str]
    shader: str
    data: bytes


class _Pipeline:
    def __init__(
        self, device: Any, preview: Preview, entry_points: Sequence[str], rays: bool
    ) -> None:
        self._device, self._name = device, preview.name
        source = for_the_window(preview.shader, preview.kind, preview.name, preview.roles, rays)
        module = device.load_module_from_source(type(self).__name__, source)
        self._program = device.link_program([module], [*map(module.entry_point, entry_points)])
        words = np.frombuffer(preview.data, np.uint32).copy()
        self._data = device.create_buffer(usage=spy.BufferUsage.shader_resource, data=words)

    def draw(self, controls: Mapping[str, Any]) -> Any:
        """`controls` has the fields of that struct in `camera.slang`."""
        usage = spy.TextureUsage
        picture = self._device.create_texture(
            format=_FORMAT,
            width=controls["size"][0],
            height=controls["size"][1],
            usage=usage.shader_resource | usage.render_target | usage.unordered_access,
        )
        encoder = self._device.create_command_encoder()
        self._encode(encoder, picture, {"controls": controls, f"{self._name}_data": self._data})
        self._device.submit_command_buffer(encoder.finish())
        return picture

    def _encode(self, encoder: Any, picture: Any, bound: dict[str, Any]) -> None:
        raise NotImplementedError


class Rasterizer(_Pipeline):
    title = "render pipeline"

    def __init__(self, device: Any, preview: Preview) -> None:
        super().__init__(device, preview, ("corner", "colour"), rays=False)
        self._pipeline = device.create_render_pipeline(
            self._program, None, targets=[{"format": _FORMAT}]
        )

    def _encode(self, encoder: Any, picture: Any, bound: dict[str, Any]) -> None:
        size = picture.width, picture.height
        attachments = {"color_attachments": [{"view": picture.create_view({})}]}
        with encoder.begin_render_pass(attachments) as drawing:
            spy.ShaderCursor(drawing.bind_pipeline(self._pipeline)).write(bound)
            viewport, scissors = spy.Viewport.from_size(*size), spy.ScissorRect.from_size(*size)
            drawing.set_render_state({"viewports": [viewport], "scissor_rects": [scissors]})
            drawing.draw({"vertex_count": 3})


class RayTracer(_Pipeline):
    title = "ray-tracing pipeline"

    def __init__(self, device: Any, preview: Preview) -> None:
        super().__init__(device, preview, ("trace", "intersect", "found", "missed"), rays=True)
        group = {
            "hit_group_name": "ball",
            "closest_hit_entry_point": "found",
            "intersection_entry_point": "intersect",
        }
        self._pipeline = device.create_ray_tracing_pipeline(
            self._program, [group], max_recursion=1, max_ray_payload_size=8
        )
        self._table = device.create_shader_table(self._program, ["trace"], ["missed"], ["ball"])
        self._boxes = self._boxes_around_balls()  # kept, since the scene only points to it
        instances = device.create_acceleration_structure_instance_list(1)
        instance = {"transform": spy.float3x4.identity(), "instance_mask": 0xFF}
        instances.write(0, instance | {"acceleration_structure": self._boxes.handle})
        self._scene = self._built(instances.build_input_instances(), _KINDS.top_level)

    def _boxes_around_balls(self) -> Any:
        centres, radii = np.split(np.array(BALLS, np.float32), [3], axis=1)
        buffer = self._device.create_buffer(
            usage=spy.BufferUsage.acceleration_structure_build_input,
            data=np.hstack([centres - radii, centres + radii]),
        )
        boxes = spy.AccelerationStructureBuildInputProceduralPrimitives(
            {
                "aabb_buffers": [buffer],
                "aabb_stride": buffer.size // len(BALLS),
                "primitive_count": len(BALLS),
                "flags": spy.AccelerationStructureGeometryFlags.opaque,
            }
        )
        return self._built(boxes, _KINDS.bottom_level)

    def _built(self, geometry: Any, kind: Any) -> Any:
        device, description = (
            self._device,
            spy.AccelerationStructureBuildDesc({"inputs": [geometry]}),
        )
        sizes = device.get_acceleration_structure_sizes(description)
        built = device.create_acceleration_structure(
            kind=kind, size=sizes.acceleration_structure_size
        )
        scratch = device.create_buffer(sizes.scratch_size, usage=spy.BufferUsage.unordered_access)
        encoder = device.create_command_encoder()
        encoder.build_acceleration_structure(description, built, None, scratch)
        device.submit_command_buffer(encoder.finish())
        device.wait()
        return built

    def _encode(self, encoder: Any, picture: Any, bound: dict[str, Any]) -> None:
        with encoder.begin_ray_tracing_pass() as tracing:
            root = spy.ShaderCursor(tracing.bind_pipeline(self._pipeline, self._table))
            root.write(bound | {"balls": self._scene, "canvas": picture})
            tracing.dispatch_rays(0, [picture.width, picture.height, 1])
