//! What the adapter takes from libtorch, in the C++ ABI of GCC.
//!
//! `tests/pytorch/symbols.py` looks for each mangled name of this crate in real releases.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::mem::{MaybeUninit, transmute};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicUsize;

use lazyfree_adapter::{Failure, Handle, Library, Outcome};

use crate::allocator::Ordinal;
use crate::streams::Stream;

/// A mangled name does not fix the layouts here, so only releases that have been checked are accepted.
const KNOWN: RangeInclusive<(u32, u32)> = (2, 7)..=(2, 13);

/// One function's names in the C++11 ABI and in the old one, whose strings have another layout.
const BUILD_OPTIONS: [&CStr; 2] = [c"_ZN6caffe215GetBuildOptionsB5cxx11Ev", c"_ZN6caffe215GetBuildOptionsEv"];

/// `DeviceType::CUDA`.
pub const CUDA: i8 = 1;

/// Several times the size of a `c10::Error`.
const ERROR_BYTES: usize = 1024;

/// An object points this many words into its virtual table.
pub const TABLE_HEADER: usize = 2;

/// libtorch frees a thread's current streams in a destructor, and does not notice if it is asked for them later.
/// This is made after them, and so is dropped before them.
struct ThreadEnd;

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        HAS_ENDED.set(true);
    }
}

thread_local! {
    static THREAD_END: ThreadEnd = const { ThreadEnd };
    static HAS_ENDED: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Device {
    pub kind: i8,
    pub ordinal: Ordinal,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CudaStream {
    pub device: Device,
    id: i64,
}

#[repr(C)]
pub struct DataPtr {
    pub data: usize,
    pub deleter: extern "C" fn(usize),
    pub context: usize,
    pub device: Device,
}

#[repr(C)]
struct StdString {
    data: *const u8,
    length: usize,
    short: [u8; 16],
}

/// An entry of a `std::map` of strings.
#[repr(C)]
struct MapNode {
    links: [usize; 4],
    key: StdString,
    value: StdString,
}

#[repr(C)]
struct StdMap {
    comparison_colour_and_root: [usize; 3],
    first: *const MapNode,
    last: *const MapNode,
    length: usize,
}

#[repr(C)]
struct SourceLocation {
    function: *const c_char,
    file: *const c_char,
    line: u32,
}

/// A `shared_ptr`. The third word makes C return it through memory, as C++ does.
#[repr(C)]
struct SharedPtr {
    object: *mut *const usize,
    rest: MaybeUninit<[usize; 2]>,
}

/// All zeros is an empty `std::function`.
type StdFunction = [usize; 4];

#[derive(Clone, Copy)]
struct ErrorClass {
    type_info: usize,
    table: &'static [usize],
}

/// A C++ exception that is ready to be thrown.
#[derive(Clone, Copy)]
pub struct Exception {
    object: *mut *const usize,
    type_info: usize,
    destructor: usize,
}

pub struct Torch {
    /// Where libtorch finds its allocator, at each call.
    pub allocator: &'static AtomicUsize,
    /// `cudaMemcpyAsync` and `cudaMemcpyPeerAsync`, of the CUDA runtime that libtorch uses.
    pub memcpy: unsafe extern "C" fn(usize, usize, usize, c_int, Handle) -> c_int,
    pub memcpy_peer: unsafe extern "C" fn(usize, c_int, usize, c_int, usize, Handle) -> c_int,
    create_allocator: unsafe extern "C" fn(*mut StdFunction, *mut StdFunction) -> SharedPtr,
    set_allocator: unsafe extern "C" fn(i8, usize, u8),
    get_device: unsafe extern "C-unwind" fn(*mut Ordinal) -> c_int,
    current_stream: unsafe extern "C-unwind" fn(Ordinal) -> CudaStream,
    stream_handle: unsafe extern "C-unwind" fn(*const CudaStream) -> Handle,
    error: ErrorClass,
    out_of_memory: ErrorClass,
    new_error: unsafe extern "C" fn(*mut *const usize, SourceLocation, *mut StdString),
    new_string: unsafe extern "C" fn(*mut StdString, *const u8, usize, *const u8),
    drop_string: unsafe extern "C" fn(*mut StdString),
    allocate_exception: unsafe extern "C" fn(usize) -> *mut *const usize,
    throw: unsafe extern "C-unwind" fn(*mut *const usize, usize, usize) -> !,
}

/// The CUDA library of the process's libtorch, through which its other libraries are reached.
pub fn find() -> Outcome<Library> {
    let unsupported = |why: &str| Failure::Unsupported(why.to_owned());
    let cpu = Library::loaded(c"libtorch_cpu.so").ok_or_else(|| {
        Failure::Refused(
            "libtorch is not loaded: first call Engine.getEngine(\"PyTorch\") with DJL, or \
             Loader.load(torch_cuda.class) with JavaCPP"
                .to_owned(),
        )
    })?;
    let cuda = Library::loaded(c"libtorch_cuda.so")
        .ok_or_else(|| unsupported("this libtorch is for the CPU only: libtorch_cuda.so is not loaded"))?;
    let ((major, minor), (last_major, last_minor)) = KNOWN.into_inner();
    let known = format!("lazyfree-pytorch knows libtorch {major}.{minor} to {last_major}.{last_minor}");
    if BUILD_OPTIONS.map(|name| cpu.address(name).is_ok()) == [false, true] {
        return Err(unsupported(&format!(
            "this libtorch is built with the old C++ ABI (_GLIBCXX_USE_CXX11_ABI=0, or DJL's precxx11 flavor); \
             {known}, built with the C++11 ABI"
        )));
    }
    let version = version(&cpu)?;
    let mut numbers = version.split('.').map_while(|part| part.parse().ok());
    if !numbers.next().zip(numbers.next()).is_some_and(|release| KNOWN.contains(&release)) {
        return Err(unsupported(&format!("{known}, and this is {version}")));
    }
    Ok(cuda)
}

fn version(cpu: &Library) -> Outcome<String> {
    // SAFETY: the names fix the signatures and the string's ABI, and the map is a constant.
    unsafe {
        let options: unsafe extern "C" fn() -> &'static StdMap = cpu.get(BUILD_OPTIONS[0])?;
        let next: unsafe extern "C" fn(*const MapNode) -> *const MapNode =
            cpu.get(c"_ZSt18_Rb_tree_incrementPKSt18_Rb_tree_node_base")?;
        let bytes = |text: &StdString| std::slice::from_raw_parts(text.data, text.length);
        let mut node = options().first;
        for _ in 0..options().length {
            if bytes(&(*node).key) == b"TORCH_VERSION" {
                return Ok(String::from_utf8_lossy(bytes(&(*node).value)).into_owned());
            }
            node = next(node);
        }
    }
    Ok("a build that names no version".to_owned())
}

impl Torch {
    /// `library` comes from [`find`].
    pub fn of(library: &Library) -> Outcome<Self> {
        // SAFETY: the names fix the parameters, and the known releases have these results and layouts.
        unsafe {
            Ok(Self {
                allocator: library.get(c"_ZN3c104cuda20CUDACachingAllocator9allocatorE")?,
                memcpy: library.get(c"cudaMemcpyAsync")?,
                memcpy_peer: library.get(c"cudaMemcpyPeerAsync")?,
                create_allocator: library.get(
                    c"_ZN5torch4cuda22CUDAPluggableAllocator21createCustomAllocatorESt8functionIFPvmiP11CUstream_stEES2_IFvS3_miS5_EE",
                )?,
                set_allocator: library.get(c"_ZN3c1012SetAllocatorENS_10DeviceTypeEPNS_9AllocatorEh")?,
                get_device: library.get(c"_ZN3c104cuda9GetDeviceEPa")?,
                current_stream: library.get(c"_ZN3c104cuda20getCurrentCUDAStreamEa")?,
                stream_handle: library.get(c"_ZNK3c104cuda10CUDAStream6streamEv")?,
                error: ErrorClass {
                    type_info: library.address(c"_ZTIN3c105ErrorE")?,
                    table: library.words(c"_ZTVN3c105ErrorE")?,
                },
                out_of_memory: ErrorClass {
                    type_info: library.address(c"_ZTIN3c1016OutOfMemoryErrorE")?,
                    table: library.words(c"_ZTVN3c1016OutOfMemoryErrorE")?,
                },
                new_error: library.get(
                    c"_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
                )?,
                new_string: library.get(c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEC1EPKcmRKS3_")?,
                drop_string: library.get(c"_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEED1Ev")?,
                allocate_exception: library.get(c"__cxa_allocate_exception")?,
                throw: library.get(c"__cxa_throw")?,
            })
        }
    }

    /// Makes a pluggable allocator that is never destroyed, since tensors are freed even as the process exits.
    ///
    /// # Safety
    /// `table` is that class's virtual table, with every method that allocates or frees replaced.
    pub unsafe fn new_allocator(&self, table: &'static [usize]) -> usize {
        // SAFETY: the caller's condition. The object starts with the pointer to its table.
        unsafe {
            let object = (self.create_allocator)(&mut [0; 4], &mut [0; 4]).object;
            object.write(table[TABLE_HEADER..].as_ptr());
            object as usize
        }
    }

    /// Code that is not written for CUDA alone finds its allocator in a second place.
    ///
    /// # Safety
    /// `allocator` comes from `new_allocator`.
    pub unsafe fn announce(&self, allocator: usize) {
        // SAFETY: the caller's condition.
        unsafe { (self.set_allocator)(CUDA, allocator, 0) }
    }

    /// The thread's GPU, or the runtime's error code. It may throw.
    pub fn current_gpu(&self) -> Result<Ordinal, c_int> {
        let mut ordinal = 0;
        // SAFETY: the output is valid.
        match unsafe { (self.get_device)(&mut ordinal) } {
            0 => Ok(ordinal),
            code => Err(code),
        }
    }

    /// It may throw, unless the thread or another has allocated on that GPU.
    pub fn current_stream(&self, ordinal: Ordinal) -> Stream {
        // SAFETY: libtorch checks the ordinal.
        let stream = unsafe { (self.current_stream)(ordinal) };
        let _ = THREAD_END.try_with(|_| ());
        self.stream(stream)
    }

    /// Like `current_stream`, for a free. In a thread's last destructors it gives the default stream.
    pub fn freeing_stream(&self, ordinal: Ordinal) -> Handle {
        if HAS_ENDED.get() { 0 } else { self.current_stream(ordinal).handle }
    }

    /// It may throw.
    pub fn stream(&self, stream: CudaStream) -> Stream {
        // SAFETY: libtorch made the stream.
        let handle = unsafe { (self.stream_handle)(&stream) };
        // The id of a stream that libtorch was lent is its handle.
        Stream { handle, permanent: handle != 0 && stream.id as usize != handle }
    }

    pub fn exception(&self, failure: &Failure) -> Exception {
        let class = if matches!(failure, Failure::OutOfMemory(_)) { self.out_of_memory } else { self.error };
        let (text, mut message) = (failure.to_string(), MaybeUninit::uninit());
        let place =
            SourceLocation { function: c"adapter".as_ptr(), file: c"lazyfree-pytorch".as_ptr(), line: 0 };
        // SAFETY: the string stays where it is built, and the caller destroys an argument. The subclass
        // adds nothing to `c10::Error` but its table, which starts with the destructor.
        unsafe {
            let object = (self.allocate_exception)(ERROR_BYTES);
            (self.new_string)(message.as_mut_ptr(), text.as_ptr(), text.len(), &0);
            (self.new_error)(object, place, message.as_mut_ptr());
            (self.drop_string)(message.as_mut_ptr());
            object.write(class.table[TABLE_HEADER..].as_ptr());
            Exception { object, type_info: class.type_info, destructor: class.table[TABLE_HEADER] }
        }
    }

    /// # Safety
    /// The exception is thrown once, and no Rust frame between here and libtorch has anything to drop.
    pub unsafe fn throw(&self, exception: Exception) -> ! {
        // SAFETY: the caller's condition.
        unsafe { (self.throw)(exception.object, exception.type_info, exception.destructor) }
    }

    /// Calls a method of the current allocator that takes nothing and returns a truth value.
    ///
    /// # Safety
    /// `slot` is the index of such a method in the virtual table, header included.
    pub unsafe fn ask(allocator: usize, slot: usize) -> bool {
        // SAFETY: the caller's condition, and `allocator` points to a live object.
        unsafe {
            let method = (allocator as *const *const usize).read().add(slot - TABLE_HEADER).read();
            transmute::<usize, unsafe extern "C" fn(usize) -> bool>(method)(allocator)
        }
    }
}
