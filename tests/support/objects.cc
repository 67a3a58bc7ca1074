#include "tests/support/objects.h"

#include <algorithm>
#include <cstring>

#include "tests/support/backend.h"
#include "tests/support/gpu.h"

namespace memweir::test {
namespace {

Error Open(const std::string& name, Settings settings, bool is_private, Device& device,
           const MW_Backend* backend = nullptr, const MW_HostAllocator* bookkeeping = nullptr) {
  const std::string device_name = WithoutMode(name);
  if (device_name != name) settings.push_back("mode=" + name.substr(device_name.size() + 1));
  std::vector<const char*> texts(settings.size());
  std::ranges::transform(settings, texts.begin(), &std::string::c_str);
  auto args = MW_ARGS(Device_Open, .name = device_name.c_str(), .settings = texts.data(),
                      .num_settings = texts.size(), .is_private = is_private, .backend = backend,
                      .bookkeeping = bookkeeping);
  Error error(MW_GetApi()->MW_Device_Open(&args));
  device = Device(args.device);
  return error;
}

Device OpenOrThrow(const std::string& name, const Settings& settings, bool is_private,
                   const MW_Backend* backend = nullptr,
                   const MW_HostAllocator* bookkeeping = nullptr) {
  Device device;
  const Error error = Open(name, settings, is_private, device, backend, bookkeeping);
  if (!error.ok()) throw std::runtime_error(error.message());
  return device;
}

MW_Device_Allocate_Args AllocateArgs(MW_Device* device, uint64_t size, const Request& request) {
  return MW_ARGS(Device_Allocate, .device = device, .size = size, .alignment = request.alignment,
                 .stream = request.stream, .account = request.account, .tag = request.tag,
                 .properties = request.properties, .heap = request.heap,
                 .max_size = request.max_size);
}

}  // namespace

void EndHandle::operator()(MW_Device* device) const { MW_TRY(Device_Close, .device = device); }
void EndHandle::operator()(MW_Buffer* buffer) const { MW_TRY(Buffer_Free, .buffer = buffer); }
void EndHandle::operator()(MW_Heap* heap) const { MW_TRY(Heap_Close, .heap = heap); }
void EndHandle::operator()(MW_Hook* hook) const { MW_TRY(Hook_Remove, .hook = hook); }
void EndHandle::operator()(MW_Account* account) const { MW_TRY(Account_Close, .account = account); }
void EndHandle::operator()(MW_Stream* stream) const {
  MW_TRY(Stream_Destroy, .stream = stream, .work_finished = true);
}

MW_Buffer_Info_Args Buffer::Info() const { return MW_CALL(Buffer_Info, .buffer = *this); }

std::span<unsigned char> Buffer::Bytes() const {
  const auto info = Info();
  if (!info.host_accessible) throw std::logic_error("the CPU cannot use this buffer");
  return {reinterpret_cast<unsigned char*>(info.address), info.size};
}

void Buffer::Fill(unsigned char value) const {
  const auto bytes = Bytes();
  std::memset(bytes.data(), value, bytes.size());
}

bool Buffer::IsFilledWith(unsigned char value) const {
  // Each byte equals the next. Unlike a loop, memcmp is quick in an unoptimised build.
  const auto bytes = Bytes();
  return bytes.front() == value &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

void Buffer::RecordUse(MW_Stream* stream) const {
  MW_CALL(Buffer_RecordUse, .buffer = *this, .stream = stream);
}

void Buffer::Free() { MW_CALL(Buffer_Free, .buffer = Release()); }

MW_Region Buffer::Region() const {
  MW_Region region{.struct_size = MW_Region_STRUCT_SIZE};
  MW_CALL(Buffer_Info, .buffer = *this, .region = &region);
  return region;
}

void Buffer::Retain() const { MW_CALL(Buffer_Retain, .buffer = *this); }

void Buffer::Drop() const { MW_CALL(Buffer_Free, .buffer = *this); }

bool Buffer::IsLive() const { return MW_TRY(Buffer_Info, .buffer = *this).ok(); }

Buffer Buffer::Crop(uint64_t offset, uint64_t size) const {
  return Buffer(MW_CALL(Buffer_Crop, .buffer = *this, .offset = offset, .size = size).crop);
}

std::span<char> Buffer::Map() const {
  return {static_cast<char*>(MW_CALL(Buffer_Map, .buffer = *this).pointer), Info().size};
}

void Buffer::Unmap() const { MW_CALL(Buffer_Unmap, .buffer = *this); }

void Buffer::Upload(const std::string& data, uint64_t offset) const {
  MW_CALL(Buffer_Upload, .buffer = *this, .offset = offset, .data = data.data(),
          .size = data.size());
}

std::string Buffer::Download() const {
  std::string data(Info().size, '\0');
  MW_CALL(Buffer_Download, .buffer = *this, .data = data.data(), .size = data.size());
  return data;
}

Stream::Stream(MW_Stream* handle, uint64_t native)
    : Owned(handle), gpu_work_(std::make_shared<GpuWork>(native)) {}

Stream::~Stream() {
  if (gpu_work_) gpu_work_->Finish(0);
}

void Stream::Submit(uint64_t address, uint64_t size) const {
  if (gpu_work_) {
    gpu_work_->Launch(address, size);
  } else {
    MW_CALL(Stream_Submit, .stream = *this);
  }
}

void Stream::Advance(uint64_t point) const {
  if (gpu_work_) {
    gpu_work_->Finish(point);
  } else {
    MW_CALL(Stream_Advance, .stream = *this, .point = point);
  }
}

MW_Stream_Query_Args Stream::Query() const { return MW_CALL(Stream_Query, .stream = *this); }

bool Stream::IsBusy() const {
  const auto progress = Query();
  return progress.completed < progress.submitted;
}

MW_Account_Stats_Args Account::Stats() const { return MW_CALL(Account_Stats, .account = *this); }

void Account::Close() { MW_CALL(Account_Close, .account = Release()); }

MW_Heap_Stats_Args Heap::Stats() const { return MW_CALL(Heap_Stats, .heap = *this); }

void Heap::Close() { MW_CALL(Heap_Close, .heap = Release()); }

Heap Device::CreateHeap(const char* name) const {
  return Heap(MW_CALL(Heap_Create, .device = *this, .name = name).heap);
}

Heap Device::CreateShareableHeap(const char* name) const {
  return Heap(MW_CALL(Heap_Create, .device = *this, .name = name, .shareable = true).heap);
}

std::string Buffer::Share(MW_Buffer_Share_Args options) const {
  std::string token(MW_MAX_TOKEN_SIZE, '\0');
  options.struct_size = MW_Buffer_Share_Args_STRUCT_SIZE;
  options.buffer = *this;
  options.token = token.data();
  options.token_capacity = token.size();
  token.resize(Call(MW_GetApi()->MW_Buffer_Share, options).token_size);
  return token;
}

Buffer Device::OpenShared(const std::string& token) const {
  return Buffer(
      MW_CALL(Device_OpenShared, .device = *this, .token = token.data(), .token_size = token.size())
          .buffer);
}

Error Device::TryOpenShared(const std::string& token, const MW_Parking* parking) const {
  auto args = MW_ARGS(Device_OpenShared, .device = *this, .token = token.data(),
                      .token_size = token.size(), .parking = parking);
  Error error(MW_GetApi()->MW_Device_OpenShared(&args));
  if (error.ok()) Buffer(args.buffer).Free();
  return error;
}

Device Device::Private(const std::string& name, const Settings& settings) {
  if (name == kOwnBackend) return Over(Backend::SelfOwned(), settings);
  return OpenOrThrow(name, settings, /*is_private=*/true);
}

Device Device::Over(const MW_Backend& backend, const Settings& settings) {
  return OpenOrThrow(kOwnBackend, settings, /*is_private=*/true, &backend);
}

Device Device::Shared(const std::string& name, const Settings& settings) {
  return OpenOrThrow(name, settings, /*is_private=*/false);
}

Device Device::WithBookkeeping(const std::string& name, const MW_HostAllocator& allocator) {
  return OpenOrThrow(name, {}, /*is_private=*/true, nullptr, &allocator);
}

Error Device::TryPrivate(const std::string& name, const Settings& settings) {
  Device device;
  return Open(name, settings, /*is_private=*/true, device);
}

Error Device::TryShared(const std::string& name, const Settings& settings) {
  Device device;
  return Open(name, settings, /*is_private=*/false, device);
}

Buffer Device::Allocate(uint64_t size, const Request& request) const {
  return Buffer(Call(MW_GetApi()->MW_Device_Allocate, AllocateArgs(*this, size, request)).buffer);
}

std::vector<Buffer> Device::AllocateMany(uint64_t count, uint64_t size) const {
  std::vector<Buffer> buffers(count);
  for (Buffer& buffer : buffers) buffer = Allocate(size);
  return buffers;
}

Error Device::TryAllocate(uint64_t size, const Request& request) const {
  auto args = AllocateArgs(*this, size, request);
  Error error(MW_GetApi()->MW_Device_Allocate(&args));
  if (error.ok()) Buffer(args.buffer).Free();
  return error;
}

uint64_t Device::Cycle(uint64_t size, const Request& request) const {
  const auto args = Call(MW_GetApi()->MW_Device_Allocate, AllocateArgs(*this, size, request));
  Buffer(args.buffer).Free();
  return args.address;
}

uint64_t Device::CycleBusy(uint64_t size, const Stream& stream) const {
  Buffer buffer = Allocate(size, {.stream = stream});
  const uint64_t address = buffer.Address();
  stream.Submit(address, size);
  buffer.Free();
  return address;
}

Stream Device::CreateStream(MW_ReleaseCallback* release, void* context) const {
  MW_Stream* const handle =
      MW_CALL(Stream_Create, .device = *this, .user_context = context, .release = release).stream;
  if (!IsCuda(Info().name)) return Stream(handle);
  return {handle, MW_CALL(Stream_Query, .stream = handle).native};
}

Stream Device::CreateInOrderStream() const {
  return Stream(MW_CALL(Stream_Create, .device = *this, .in_order = true).stream);
}

std::vector<MW_DriverHeap> Device::DriverHeaps() const {
  std::vector<MW_DriverHeap> heaps;
  const auto add = [](void* list, const MW_DriverHeap* heap) {
    static_cast<std::vector<MW_DriverHeap>*>(list)->push_back(*heap);
  };
  MW_CALL(Device_DriverHeaps, .device = *this, .visitor = add, .user_context = &heaps);
  return heaps;
}

Account Device::CreateAccount(const char* name, const AccountTerms& terms) const {
  const auto created =
      MW_CALL(Account_Create, .device = *this, .parent = terms.parent, .name = name,
              .limit_bytes = terms.limit, .limit_is_set = terms.limit != MW_NO_LIMIT,
              .reserve_bytes = terms.reserve);
  return Account(created.account);
}

void Device::SetBudget(uint64_t bytes) const {
  MW_CALL(Device_SetBudget, .device = *this, .budget_bytes = bytes);
}

uint64_t Device::Trim(uint64_t keep_bytes) const {
  return MW_CALL(Device_Trim, .device = *this, .keep_bytes = keep_bytes).released_bytes;
}

void Device::Close() { MW_CALL(Device_Close, .device = Release()); }

MW_Device_Info_Args Device::Info() const { return MW_CALL(Device_Info, .device = *this); }

MW_Device_Stats_Args Device::Stats() const { return MW_CALL(Device_Stats, .device = *this); }

MW_Device_DriverStats_Args Device::DriverStats() const {
  return MW_CALL(Device_DriverStats, .device = *this);
}

MW_Device_Accounting_Args Device::Ledger() const {
  return MW_CALL(Device_Accounting, .device = *this);
}

MW_Device_FailureReport_Args Device::FailureReport() const {
  return MW_CALL(Device_FailureReport, .device = *this);
}

MW_Device_Counts_Args Device::Counts() const { return MW_CALL(Device_Counts, .device = *this); }

std::vector<std::string> Device::Holders() const {
  std::vector<std::string> holders;
  const auto collect = [](void* context, const MW_Holder* holder) {
    static_cast<std::vector<std::string>*>(context)->push_back(Describe(*holder));
  };
  MW_CALL(Device_Holders, .device = *this, .visitor = collect, .user_context = &holders);
  return holders;
}

std::string Device::State() const {
  const auto stats = Stats();
  const auto counts = Counts();
  std::string state;
  for (const uint64_t figure : {stats.active_bytes,
                                stats.requested_bytes,
                                stats.reserved_bytes,
                                stats.cached_bytes,
                                stats.peak_active_bytes,
                                stats.peak_reserved_bytes,
                                stats.peak_requested_bytes,
                                stats.num_allocs,
                                stats.num_frees,
                                stats.num_oom,
                                stats.num_inflight_park_waits,
                                stats.wrapped_bytes,
                                stats.wrapped_allocs,
                                Ledger().outstanding_bytes,
                                DriverStats().memory_calls,
                                FailureReport().allocation_failure_count,
                                Info().budget_bytes,
                                counts.blocks,
                                counts.block_bytes,
                                counts.regions,
                                counts.region_bytes}) {
    state += std::to_string(figure) + ' ';
  }
  for (const std::string& holder : Holders()) state += holder + ' ';
  return state;
}

std::string Describe(const MW_Holder& holder) {
  return std::string(holder.account) + '|' + holder.tag + '|' +
         std::to_string(holder.requested_bytes) + '|' + std::to_string(holder.num_buffers);
}

void CountCall(void* counter) { ++*static_cast<int*>(counter); }

}  // namespace memweir::test
