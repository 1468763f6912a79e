package gguf

import (
	"fmt"
	"slices"
	"strings"
)

// Role is what a GGUF file is for. Its text describes such a file in a message.
type Role string

// A file is a model, or one of the companions that publishers put beside it.
const (
	RoleModel      Role = "a model"
	RoleDraftLayer Role = "a model's draft layer"
	RoleDrafter    Role = "a drafter for another model"
	RoleProjector  Role = "a vision or audio projector"
	RoleAdapter    Role = "an adapter"
	RoleImportance Role = "an importance matrix"
	// RoleFragment is, for example, a vocabulary or an n-gram table alone.
	RoleFragment Role = "a file with none of a model's layers"
)

const keyArchitecture = "general.architecture"

// Summary is what a header says that its file is.
type Summary struct {
	Role         Role
	Architecture string
}

// Summarise reads the headers of a file, or of all its shards in order. Unlike Open, it accepts tensors of any type,
// and reads no further than it must.
func Summarise(shards ...Contents) (Summary, error) {
	var first Metadata
	var tensors []*Tensor
	for _, shard := range shards {
		d := &decoder{file: shard, place: "the header", anyType: true}
		meta, more := d.header()
		if d.err != nil {
			return Summary{}, d.err
		}
		if first == nil {
			first = meta
		}
		tensors = append(tensors, more...)
		if roleOf(first, tensors) == RoleModel {
			break
		}
	}
	architecture, _ := first.String(keyArchitecture)
	return Summary{roleOf(first, tensors), architecture}, nil
}

// Architecture reads a header only as far as that key, which most writers put first. It is empty if there is none.
func Architecture(file Contents) string {
	d := &decoder{file: file, place: "the header"}
	d.signature()
	d.count(minTensorBytes, "tensors")
	for keys := d.count(minKeyBytes, "keys"); keys > 0 && d.err == nil; keys-- {
		key := d.string()
		if value, _ := d.value().(string); key == keyArchitecture {
			return value
		}
	}
	return ""
}

// Role says what the files are for.
func (f *Files) Role() Role { return roleOf(f.Meta, f.Tensors) }

// CheckIsModel says what the files are, unless they are a model.
func (f *Files) CheckIsModel() error {
	if role := f.Role(); role != RoleModel {
		return fmt.Errorf("%s: this is %s, not a model", f.Path, role)
	}
	return nil
}

func roleOf(meta Metadata, tensors []*Tensor) Role {
	architecture, _ := meta.String(keyArchitecture)
	kind, _ := meta.String("general.type")
	has := func(part string) bool {
		return slices.ContainsFunc(tensors, func(t *Tensor) bool { return strings.Contains(t.Name, part) })
	}
	switch {
	case kind == "imatrix":
		return RoleImportance
	case kind == "adapter" || architecture == "controlvector":
		return RoleAdapter
	case kind == "mmproj" || architecture == "clip":
		return RoleProjector
	case architecture == "dflash" || architecture == "eagle3" || meta[architecture+".target_layers"] != nil:
		return RoleDrafter
	case has("blk.0."):
		return RoleModel
	case has(".nextn.") || has("mtp."):
		return RoleDraftLayer
	}
	return RoleFragment
}
