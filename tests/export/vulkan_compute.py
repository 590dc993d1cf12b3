"""Give SPIR-V straight to a Vulkan driver. wgpu and SlangPy would each translate it first."""

import functools

import vulkan as vk

_STORAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
_MAPPED = vk.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_COMPUTE, _STAGE = vk.VK_PIPELINE_BIND_POINT_COMPUTE, vk.VK_SHADER_STAGE_COMPUTE_BIT


@functools.cache
def devices():
    """The first physical device, and a logical one with its first queue."""
    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 1, 0))
    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
    physical = vk.vkEnumeratePhysicalDevices(instance)[0]
    queues = [vk.VkDeviceQueueCreateInfo(queueFamilyIndex=0, pQueuePriorities=[1.0])]
    features = vk.VkPhysicalDeviceFeatures(shaderFloat64=True, shaderInt64=True)
    info = vk.VkDeviceCreateInfo(pQueueCreateInfos=queues, pEnabledFeatures=features)
    return physical, vk.vkCreateDevice(physical, info, None)


def _buffer(content):
    """Its descriptor, and its memory."""
    (physical, device), size = devices(), len(content)
    info = vk.VkBufferCreateInfo(size=size, usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
    buffer = vk.vkCreateBuffer(device, info, None)
    needs = vk.vkGetBufferMemoryRequirements(device, buffer)
    offered = vk.vkGetPhysicalDeviceMemoryProperties(physical)
    kind = next(
        k
        for k in range(offered.memoryTypeCount)
        if needs.memoryTypeBits >> k & 1
        and offered.memoryTypes[k].propertyFlags & _MAPPED == _MAPPED
    )
    info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
    memory = vk.vkAllocateMemory(device, info, None)
    vk.vkBindBufferMemory(device, buffer, memory, 0)
    mapped = vk.vkMapMemory(device, memory, 0, size, 0)
    mapped[:] = content
    return vk.VkDescriptorBufferInfo(buffer=buffer, range=size), mapped


def _descriptors(device, buffers):
    bindings = [
        vk.VkDescriptorSetLayoutBinding(k, _STORAGE, 1, _STAGE) for k in range(len(buffers))
    ]
    info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
    layout = vk.vkCreateDescriptorSetLayout(device, info, None)
    sizes = [vk.VkDescriptorPoolSize(_STORAGE, len(buffers))]
    pool = vk.vkCreateDescriptorPool(
        device, vk.VkDescriptorPoolCreateInfo(maxSets=1, pPoolSizes=sizes), None
    )
    info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[layout])
    group = vk.vkAllocateDescriptorSets(device, info)[0]
    writes = [
        vk.VkWriteDescriptorSet(
            dstSet=group, dstBinding=k, descriptorType=_STORAGE, pBufferInfo=[x]
        )
        for k, x in enumerate(buffers)
    ]
    vk.vkUpdateDescriptorSets(device, len(writes), writes, 0, None)
    return vk.vkCreatePipelineLayout(
        device, vk.VkPipelineLayoutCreateInfo(pSetLayouts=[layout]), None
    ), group


def dispatch(code, contents, groups):
    """Returns what is in the last buffer afterwards."""
    _, device = devices()
    buffers, memories = zip(*map(_buffer, contents), strict=True)
    layout, group = _descriptors(device, buffers)
    info = vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code)
    module = vk.vkCreateShaderModule(device, info, None)
    stage = vk.VkPipelineShaderStageCreateInfo(stage=_STAGE, module=module, pName="main")
    info = vk.VkComputePipelineCreateInfo(stage=stage, layout=layout)
    pipeline = vk.vkCreateComputePipelines(device, vk.VK_NULL_HANDLE, 1, [info], None)[0]

    pool = vk.vkCreateCommandPool(device, vk.VkCommandPoolCreateInfo(queueFamilyIndex=0), None)
    info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
    commands = vk.vkAllocateCommandBuffers(device, info)[0]
    vk.vkBeginCommandBuffer(commands, vk.VkCommandBufferBeginInfo())
    vk.vkCmdBindPipeline(commands, _COMPUTE, pipeline)
    vk.vkCmdBindDescriptorSets(commands, _COMPUTE, layout, 0, 1, [group], 0, None)
    vk.vkCmdDispatch(commands, groups, 1, 1)
    vk.vkEndCommandBuffer(commands)
    queue = vk.vkGetDeviceQueue(device, 0, 0)
    vk.vkQueueSubmit(queue, 1, [vk.VkSubmitInfo(pCommandBuffers=[commands])], vk.VK_NULL_HANDLE)
    vk.vkQueueWaitIdle(queue)
    return bytes(memories[-1])
