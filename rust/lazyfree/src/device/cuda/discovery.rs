//! Which GPUs there are, found without creating a context on any.

use std::ffi::{c_char, c_int, c_uint};

use cudarc::driver::sys::{
    CUdevice_attribute, CUmemAllocationHandleType, CUmemAllocationType, CUmemLocation, CUmemLocationType,
};

use super::driver::{Driver, PageProperties, call};
use crate::device::{DeviceInfo, DriverResult};
use crate::units::GRANULE;

// These are newer than the release of CUDA whose structures cudarc supplies.
const ATTRIBUTE_HOST_NUMA_ID: c_uint = 134;
const ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY: c_uint = 141;
const LOCATION_HOST_NUMA: c_int = 3;

pub fn devices() -> DriverResult<Vec<DeviceInfo>> {
    let driver = Driver::get()?;
    (0..count(driver)?).map(|ordinal| describe(driver, ordinal)).collect()
}

pub(super) fn count(driver: &Driver) -> DriverResult<u32> {
    let mut count = 0;
    call!(driver, cuDeviceGetCount(&mut count))?;
    Ok(count as u32)
}

pub(super) fn handle(driver: &Driver, ordinal: u32) -> DriverResult<c_int> {
    let mut device = 0;
    call!(driver, cuDeviceGet(&mut device, ordinal as c_int))?;
    Ok(device)
}

/// `None` if the driver does not know the attribute.
fn value_of(driver: &Driver, device: c_int, attribute: c_uint) -> Option<c_int> {
    let mut value = 0;
    call!(driver, cuDeviceGetAttribute(&mut value, attribute, device)).ok().map(|()| value)
}

pub(super) fn has(driver: &Driver, device: c_int, attribute: CUdevice_attribute) -> bool {
    value_of(driver, device, attribute as c_uint).is_some_and(|value| value != 0)
}

fn pages_divide_a_granule(driver: &Driver, properties: &PageProperties) -> bool {
    let mut size = 0;
    call!(driver, cuMemGetAllocationGranularity(&mut size, properties, 0)).is_ok()
        && GRANULE.is_multiple_of(size)
}

/// The NUMA node nearest to a device, if the device can map pages of it. A system without NUMA has only node 0.
pub(super) fn host_node(driver: &Driver, device: c_int) -> Option<c_int> {
    let node = value_of(driver, device, ATTRIBUTE_HOST_NUMA_ID)?.max(0);
    // Drivers had such pages before they had the attribute.
    let is_denied = value_of(driver, device, ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY) == Some(0);
    (!is_denied && pages_divide_a_granule(driver, &host_page_properties(node))).then_some(node)
}

pub(super) fn describe(driver: &Driver, ordinal: u32) -> DriverResult<DeviceInfo> {
    let device = handle(driver, ordinal)?;
    let (mut name, mut uuid, mut total_bytes, mut version) = ([0u8; 256], [0; 16], 0, 0);
    // Unlike the first version, this one tells the instances of a MIG card apart.
    call!(driver, cuDeviceGetUuid_v2(&mut uuid, device))?;
    call!(driver, cuDeviceGetName(name.as_mut_ptr().cast::<c_char>(), name.len() as c_int, device))?;
    call!(driver, cuDeviceTotalMem_v2(&mut total_bytes, device))?;
    call!(driver, cuDriverGetVersion(&mut version))?;
    let has = |attribute| has(driver, device, attribute);
    Ok(DeviceInfo {
        name: String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned(),
        ordinal,
        uuid,
        total_bytes,
        driver_version: version as u32,
        virtual_memory: has(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)
            && pages_divide_a_granule(driver, &page_properties(device, false)),
        stream_ordered: has(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED),
    })
}

/// The other GPUs that can reach this one's memory.
pub(super) fn peers(driver: &Driver, device: c_int) -> DriverResult<Vec<c_int>> {
    let mut peers = Vec::new();
    for ordinal in 0..count(driver)? {
        let (other, mut reaches) = (handle(driver, ordinal)?, 0);
        if other != device {
            call!(driver, cuDeviceCanAccessPeer(&mut reaches, other, device))?;
        }
        peers.extend((reaches != 0).then_some(other));
    }
    Ok(peers)
}

/// Whether pages can be made that a network card may read and write.
pub(super) fn allows_rdma(driver: &Driver, device: c_int) -> bool {
    has(driver, device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)
        && has(
            driver,
            device,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
        )
}

/// Built from bytes, because the field that holds the device moves with cudarc's features, which
/// another crate in the same build may raise.
pub(super) fn location(device: c_int) -> CUmemLocation {
    // SAFETY: in every CUDA version the structure is a type followed by a device ordinal.
    unsafe { std::mem::transmute([CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int, device]) }
}

pub(super) fn page_properties(device: c_int, rdma: bool) -> PageProperties {
    PageProperties {
        allocation_type: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        handle_types: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: [CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as c_int, device],
        windows_metadata: 0,
        compression: 0,
        rdma: rdma.into(),
        usage_and_reserved: [0; 6],
    }
}

pub(super) fn host_page_properties(node: c_int) -> PageProperties {
    PageProperties { location: [LOCATION_HOST_NUMA, node], ..page_properties(0, false) }
}
