#include "ggml.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <memory>
#include <vector>

#include "base/check.h"

namespace tileweave::bench {
namespace {

// ggml is no dependency, so its few functions are looked up by name. Its objects are opaque here.
using Handle = void*;

class Ggml {
 public:
  explicit Ggml(const std::string& folder)
      : library_(dlopen((folder + "/libggml-cpu.so").c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (library_ == nullptr) internal::Throw(ErrorKind::kSystem, "{}", dlerror());
    Call<void>(
        "ggml_log_set", +[](int /*level*/, const char* /*text*/, void* /*own*/) {}, Handle());
  }

  template <typename Result = Handle, typename... Arguments>
  Result Call(const char* name, Arguments... arguments) const {
    void* function = dlsym(library_, name);
    internal::Require(function != nullptr, "ggml has no {}", name);
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  Handle NewContext() const {
    struct Parameters {
      size_t bytes = size_t{8} << 20;
      void* memory = nullptr;
      bool leaves_tensors_unallocated = true;
    };
    return Call("ggml_init", Parameters());
  }

  int TypeOf(std::string_view name) const {
    constexpr int kTypesToTry = 32;
    for (int type = 0; type < kTypesToTry; ++type) {
      const char* own = Call<const char*>("ggml_type_name", type);
      if (own != nullptr && strcasecmp(own, std::string(name).c_str()) == 0) return type;
    }
    internal::Throw(ErrorKind::kInvalidArgument, "ggml has no type {}", name);
  }

  // As llama.cpp chooses: the first extra type of buffer in which the product is supported.
  Handle BufferTypeFor(int type, int64_t depth, int64_t cols) const {
    Handle registry = Call("ggml_backend_cpu_reg");
    Handle device = Call("ggml_backend_reg_dev_get", registry, size_t{0});
    const auto extras = Call<Handle* (*)(Handle)>("ggml_backend_reg_get_proc_address", registry,
                                                  "ggml_backend_dev_get_extra_bufts");
    for (Handle* extra = extras(device); *extra != nullptr; ++extra) {
      Handle context = NewContext();
      Handle weight = Call("ggml_new_tensor_2d", context, type, depth, cols);
      Handle buffer = Call("ggml_backend_alloc_ctx_tensors_from_buft", context, *extra);
      Handle product = Call("ggml_mul_mat", context, weight,
                            Call("ggml_new_tensor_2d", context, TypeOf("f32"), depth, int64_t{1}));
      const bool supported = Call<bool>("ggml_backend_dev_supports_op", device, product);
      Call<void>("ggml_backend_buffer_free", buffer);
      Call<void>("ggml_free", context);
      if (supported) return *extra;
    }
    return Call("ggml_backend_cpu_buffer_type");
  }

 private:
  void* library_;
};

class GgmlProducts {
 public:
  GgmlProducts(const std::string& folder, const ConstMatrixView& a, const ConstQuantizedView& b,
               int copies)
      : ggml_(folder), backend_(ggml_.Call("ggml_backend_cpu_init")) {
    ggml_.Call<void>("ggml_backend_cpu_set_n_threads", backend_, 1);
    const int type = ggml_.TypeOf(Name(b.format));
    Handle weights = contexts_.emplace_back(ggml_.NewContext());
    Handle rest = contexts_.emplace_back(ggml_.NewContext());
    std::vector<Handle> each(copies);
    for (Handle& weight : each)
      weight = ggml_.Call("ggml_new_tensor_2d", weights, type, b.cols, b.rows);
    Allocate(weights, ggml_.BufferTypeFor(type, b.cols, b.rows));
    Handle input = ggml_.Call("ggml_new_tensor_2d", rest, ggml_.TypeOf("f32"), a.cols, a.rows);
    for (Handle weight : each) {
      Set(weight, b.codes);
      Handle graph = ggml_.Call("ggml_new_graph_custom", rest, size_t{8}, false);
      results_.push_back(ggml_.Call("ggml_mul_mat", rest, weight, input));
      ggml_.Call<void>("ggml_build_forward_expand", graph, results_.back());
      graphs_.push_back(graph);
    }
    Allocate(rest, ggml_.Call("ggml_backend_cpu_buffer_type"));
    Set(input, a.data);
    for (Handle result : results_) ggml_.Call("ggml_set_zero", result);
  }
  GgmlProducts(const GgmlProducts&) = delete;
  GgmlProducts& operator=(const GgmlProducts&) = delete;

  ~GgmlProducts() {  // NOLINT(bugprone-exception-escape): a ggml without these ends the run.
    for (Handle buffer : buffers_) ggml_.Call<void>("ggml_backend_buffer_free", buffer);
    for (Handle context : contexts_) ggml_.Call<void>("ggml_free", context);
    ggml_.Call<void>("ggml_backend_free", backend_);
  }

  void RunNext() {
    ggml_.Call<int>("ggml_backend_graph_compute", backend_, graphs_[next_++ % graphs_.size()]);
  }

  void ReadFirst(void* out) const {
    ggml_.Call<void>("ggml_backend_tensor_get", results_[0], out, size_t{0}, BytesOf(results_[0]));
  }

 private:
  size_t BytesOf(Handle tensor) const { return ggml_.Call<size_t>("ggml_nbytes", tensor); }

  void Set(Handle tensor, const void* data) const {
    ggml_.Call<void>("ggml_backend_tensor_set", tensor, data, size_t{0}, BytesOf(tensor));
  }

  // On huge pages, as our own weights are.
  void Allocate(Handle context, Handle type) {
    constexpr uintptr_t kPage = 4096;
    Handle buffer = ggml_.Call("ggml_backend_alloc_ctx_tensors_from_buft", context, type);
    auto* base = ggml_.Call<std::byte*>("ggml_backend_buffer_get_base", buffer);
    madvise(base - reinterpret_cast<uintptr_t>(base) % kPage,
            ggml_.Call<size_t>("ggml_backend_buffer_get_size", buffer), MADV_HUGEPAGE);
    buffers_.push_back(buffer);
  }

  Ggml ggml_;
  Handle backend_;
  std::vector<Handle> contexts_;
  std::vector<Handle> buffers_;
  std::vector<Handle> graphs_;
  std::vector<Handle> results_;
  size_t next_ = 0;
};

}  // namespace

std::function<void()> GgmlMatmul(const std::string& folder, const ConstMatrixView& a,
                                 const ConstQuantizedView& b, const MatrixView& out, int copies) {
  const auto products = std::make_shared<GgmlProducts>(folder, a, b, copies);
  products->RunNext();
  products->ReadFirst(out.data);
  return [products] { products->RunNext(); };
}

}  // namespace tileweave::bench
