#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "group.h"

namespace tileweave::adapter {

// The job behind an operator's `group_name`. A process group of another backend gets one, through
// its store, in the first call; that makes the first call collective.
std::shared_ptr<Group> GroupNamed(const std::string& name);

// A `group_name` may go on with " # " and a note, which all ranks of the call must then have. That
// is how gradients, which only Python knows of, get a say in compiled code too.
std::string_view NoteOf(const std::string& name);

// Names a job that belongs to no process group. Null closes and forgets it.
void SetStandaloneGroup(const std::string& name, std::shared_ptr<Group> group);

}  // namespace tileweave::adapter
