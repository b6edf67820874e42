// The extension module that launches a kernel from a cached plan. It uses only Python's stable ABI.
// python/tileweave/lang/run/_native.py makes the plans, and has the tuples that are read here.
#include <Python.h>

#include <array>
#include <cstring>
#include <memory>
#include <span>

#include "base/kernel_call.h"

namespace {

using tileweave::internal::KernelCall;

// Of a kernel's parameters, and of all that its launch passes.
constexpr Py_ssize_t kMaxSlots = 256, kMaxWords = 4096;
constexpr Py_ssize_t kHeaderWords = sizeof(KernelCall) / sizeof(int64_t);

enum LauncherField {
  kSlots,
  kKinds,
  kPositional,
  kInputs,
  kTensors,
  kPlans,
  kMakePlan,
  kIdentify,
  kRaise
};
enum PlanField { kWords, kFloats, kMakers, kPairs, kCheck, kIsCurrent, kTouched };
enum KnownField {
  kArray,
  kTensor,
  kParameter,
  kExchange,
  kThreads,
  kTouch,
  kNeedsGradients,
  kRequiresGrad,
  kIsNeg
};

// NumPy keeps the start of an array as it is, in all versions.
struct NumpyArray {
  PyObject head;
  char* data;
  int rank;
  const int64_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;
};
constexpr int kWriteable = 0x400;

// Of DLPack 1, by which PyTorch describes a tensor.
struct DlTensor {
  char* data;
  int32_t device, device_index, rank;
  uint32_t dtype;
  const int64_t *shape, *strides;
  uint64_t offset;
};
struct DlExchange {
  std::array<void*, 5> others;
  int (*describe)(PyObject*, DlTensor*);
};

// Python has raised.
struct Raised {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Release>;

Owned Own(PyObject* object) { return object != nullptr ? Owned(object) : throw Raised(); }
Owned Share(PyObject* object) { return Owned(Py_NewRef(object)); }

template <typename... Objects>
Owned Call(PyObject* function, Objects... arguments) {
  return Own(PyObject_CallFunctionObjArgs(function, arguments..., nullptr));
}

int64_t Integer(PyObject* tuple, Py_ssize_t index) {
  return PyLong_AsLongLong(PyTuple_GetItem(tuple, index));
}

std::span<const int64_t> Words(PyObject* bytes) {
  return {reinterpret_cast<const int64_t*>(PyBytes_AsString(bytes)),
          PyBytes_Size(bytes) / sizeof(int64_t)};
}

class Launch {
 public:
  Launch(PyObject* launcher, PyObject* known) : launcher_(launcher), known_(known) {}

  // `job` is None, or a site's address, the rank and their number.
  PyObject* Run(PyObject* arguments, PyObject* keywords, PyObject* job) {
    const bool is_bound = Bind(arguments, keywords);
    for (Py_ssize_t i = 0; job != Py_None && i < 3; ++i) Add(Integer(job, i));
    for (Py_ssize_t i = 0; is_bound && i < count_; ++i) AddSlot(i);
    if (is_tracked_ && Call(Known(kNeedsGradients)).get() == Py_True) Py_RETURN_NOTIMPLEMENTED;
    const Owned key =
        Own(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(words_.data()), size_ * 8));
    PyObject* found =
        is_bound && size_ < kMaxWords ? PyDict_GetItem(Field(kPlans), key.get()) : nullptr;
    Owned plan = found != nullptr ? Share(found) : nullptr;
    if (!plan || Call(PyTuple_GetItem(plan.get(), kIsCurrent)).get() != Py_True)
      plan = Call(Field(kMakePlan), key.get(), arguments, keywords, job);
    return Start(plan.get(), job);
  }

 private:
  PyObject* Field(LauncherField field) const { return PyTuple_GetItem(launcher_, field); }
  PyObject* Known(KnownField field) const { return PyList_GetItem(known_, field); }

  void Add(int64_t word) {
    if (size_ < kMaxWords) words_[size_++] = word;
  }

  // If it fails, making a plan says why.
  bool Bind(PyObject* arguments, PyObject* keywords) {
    kinds_ = PyBytes_AsString(Field(kKinds));
    count_ = PyBytes_Size(Field(kKinds));
    const Py_ssize_t given = PyTuple_Size(arguments);
    if (given > Integer(launcher_, kPositional) || count_ > kMaxSlots) return false;
    for (Py_ssize_t i = 0; i < count_; ++i)
      slots_[i] = i < given ? PyTuple_GetItem(arguments, i) : nullptr;
    PyObject *name = nullptr, *value = nullptr;
    for (Py_ssize_t at = 0; PyDict_Next(keywords, &at, &name, &value) != 0;) {
      PyObject* slot = PyDict_GetItem(Field(kSlots), name);
      if (slot == nullptr || PyLong_AsSsize_t(slot) < given) return false;
      slots_[PyLong_AsSsize_t(slot)] = value;
    }
    return true;
  }

  void AddLayout(int rank, const int64_t* shape, const int64_t* strides) {
    Add(rank);
    for (int axis = 0; axis < rank; ++axis) {
      Add(shape[axis]);
      Add(strides[axis]);
    }
  }

  // Gives the address, and adds all else that a plan depends on.
  int64_t AddTensor(PyObject* object) {
    const auto is = [&](KnownField type) {
      return reinterpret_cast<PyObject*>(Py_TYPE(object)) == Known(type);
    };
    if (is(kArray)) {
      const auto& array = *reinterpret_cast<NumpyArray*>(object);
      Add('a');
      Add(reinterpret_cast<intptr_t>(array.dtype) | ((array.flags & kWriteable) != 0 ? 1 : 0));
      AddLayout(array.rank, array.shape, array.strides);
      return reinterpret_cast<intptr_t>(array.data);
    }
    if (is(kTensor) || is(kParameter)) {
      DlTensor tensor = {};
      const auto* exchange =
          static_cast<DlExchange*>(PyCapsule_GetPointer(Known(kExchange), "dlpack_exchange_api"));
      if (exchange->describe(object, &tensor) == 0) {
        is_tracked_ |= Own(PyObject_GetAttr(object, Known(kRequiresGrad))).get() == Py_True;
        Add(Call(Known(kIsNeg), object).get() == Py_True || tensor.data == nullptr ? 'n' : 't');
        Add(int64_t{tensor.device} << 32 | tensor.dtype);
        AddLayout(tensor.rank, tensor.shape, tensor.strides);
        return reinterpret_cast<intptr_t>(tensor.data + tensor.offset);
      }
      PyErr_Clear();
    }
    return AddOther(object);
  }

  // A mode of PyTorch's may have made it without memory.
  int64_t AddFresh(PyObject* output) {
    auto* type = reinterpret_cast<PyObject*>(Py_TYPE(output));
    if (type == Known(kArray) || type == Known(kTensor)) return AddTensor(output);
    PyErr_Format(PyExc_ValueError, "a kernel cannot write to the %S that PyTorch allocates here",
                 type);
    throw Raised();
  }

  int64_t AddOther(PyObject* object, bool is_tensor = true) {
    const Owned facts = Call(Field(kIdentify), object, is_tensor ? Py_True : Py_False);
    Add('o');
    Add(Integer(facts.get(), 0));
    is_tracked_ |= Integer(facts.get(), 2) != 0;
    return Integer(facts.get(), 1);
  }

  void AddSlot(Py_ssize_t index) {
    PyObject* object = slots_[index];
    addresses_[index] = 0;
    int overflows = 0;
    if (object == nullptr || object == Py_None || object == Py_True || object == Py_False) {
      Add(reinterpret_cast<intptr_t>(object));
    } else if (kinds_[index] == 't') {
      addresses_[index] = AddTensor(object);
    } else if (kinds_[index] == 'f') {
      Add(reinterpret_cast<intptr_t>(Py_TYPE(object)));
    } else if (const int64_t value = PyLong_CheckExact(object)
                                         ? PyLong_AsLongLongAndOverflow(object, &overflows)
                                         : (overflows = 1);
               overflows == 0) {
      Add('i');
      Add(value);
    } else {
      AddOther(object, false);
    }
  }

  // Only if their spans meet does Python look at whether two tensors share a byte.
  void CheckOverlaps(PyObject* plan) const {
    const std::span<const int64_t> pairs = Words(PyTuple_GetItem(plan, kPairs));
    for (size_t at = 0; at < pairs.size(); at += 4) {
      const int64_t distance = addresses_[pairs[at + 1]] - addresses_[pairs[at]];
      if (distance > pairs[at + 2] && distance < pairs[at + 3])
        Own(PyObject_CallFunction(PyTuple_GetItem(plan, kCheck), "LLL", pairs[at], pairs[at + 1],
                                  distance));
    }
  }

  PyObject* Start(PyObject* plan, PyObject* job) {
    CheckOverlaps(plan);
    const Py_ssize_t inputs = Integer(launcher_, kInputs), tensors = Integer(launcher_, kTensors);
    Owned outputs = Own(PyTuple_New(tensors - inputs));
    for (Py_ssize_t i = inputs; i < tensors; ++i) {
      PyObject* maker = PyTuple_GetItem(PyTuple_GetItem(plan, kMakers), i - inputs);
      Owned output = maker == Py_None ? Share(slots_[i]) : Call(maker);
      if (maker != Py_None) addresses_[i] = AddFresh(output.get());
      PyTuple_SetItem(outputs.get(), i - inputs, output.release());
    }
    const std::span<const int64_t> touched = Words(PyTuple_GetItem(plan, kTouched));
    for (const int64_t slot : touched)
      Call(Known(kTouch), Own(PyTuple_Pack(1, slots_[slot])).get());

    const std::span<const int64_t> fixed = Words(PyTuple_GetItem(plan, kWords)),
                                   floats = Words(PyTuple_GetItem(plan, kFloats));
    std::memcpy(words_.data(), fixed.data(), fixed.size_bytes());
    std::memcpy(&words_[kHeaderWords], addresses_.data(), tensors * sizeof(int64_t));
    for (size_t at = 0; at < floats.size(); at += 2) {
      const double value = PyFloat_AsDouble(slots_[floats[at]]);
      if (value == -1 && PyErr_Occurred() != nullptr) throw Raised();
      std::memcpy(&words_[floats[at + 1]], &value, sizeof(value));
    }
    auto& call = *reinterpret_cast<KernelCall*>(words_.data());
    if (job != Py_None)
      call.site =
          static_cast<tileweave::internal::LaunchSite*>(PyLong_AsVoidPtr(PyTuple_GetItem(job, 0)));
    if (call.parallel != nullptr) call.threads = PyLong_AsLongLong(Call(Known(kThreads)).get());

    PyThreadState* state = PyEval_SaveThread();
    const int status = tileweave_launch(&call);
    PyEval_RestoreThread(state);
    if (status != 0) Own(PyObject_CallFunction(Field(kRaise), "i", status));
    return tensors - inputs == 1 ? Py_NewRef(PyTuple_GetItem(outputs.get(), 0)) : outputs.release();
  }

  PyObject *launcher_, *known_;
  const char* kinds_ = nullptr;
  Py_ssize_t count_ = 0, size_ = 0;
  bool is_tracked_ = false;
  // These are filled as far as they are needed. The words are first the key, and then the call.
  std::array<PyObject*, kMaxSlots> slots_;
  std::array<int64_t, kMaxSlots> addresses_;
  std::array<int64_t, kMaxWords> words_;
};

PyObject* LaunchKernel(PyObject* /*module*/, PyObject* const* given, Py_ssize_t count) {
  if (count != 5) return PyErr_Format(PyExc_TypeError, "launch() takes 5 arguments");
  try {
    Launch launch(given[0], given[1]);
    return launch.Run(given[2], given[3], given[4]);
  } catch (const Raised&) {
    return nullptr;
  }
}

}  // namespace

PyMODINIT_FUNC
PyInit__launcher() {  // NOLINT(readability-identifier-naming,bugprone-reserved-identifier)
  static std::array<PyMethodDef, 2> methods = {
      PyMethodDef{"launch",
                  reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(LaunchKernel)),
                  METH_FASTCALL, nullptr},
      PyMethodDef{}};
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT,
                                   "_launcher",
                                   nullptr,
                                   0,
                                   methods.data(),
                                   nullptr,
                                   nullptr,
                                   nullptr,
                                   nullptr};
  return PyModuleDef_Init(&definition);
}
