package engine

import (
	"cmp"
	"slices"

	"strata/internal/engine/model"
	"strata/internal/engine/prefix"
)

// Where to save a prompt's state. Its end is saved unless it is tiny, and so is the answer's. Any other save
// takes a snapshot's room, so it has to promise some gain.
const (
	// leastSaving is the fewest tokens that are worth a save of their own.
	leastSaving = 48
	// waypointEvery bounds what an edit in the middle of a long prompt, or a crash, costs.
	waypointEvery = 4096
	// longOpening tokens in a first prompt, with no sign of where they end, are probably followed by a question.
	longOpening = 2048
)

// questionLengths are where such a question may begin. They lie under 400 tokens apart, a twentieth of a usual opening.
var questionLengths = [...]int{960, 576, 192}

// mark is a length of a sequence at which to save it.
type mark struct {
	length int
	kind   prefix.Kind
}

func addMark(marks []mark, m mark) []mark {
	i, found := slices.BinarySearchFunc(marks, m, func(a, b mark) int { return cmp.Compare(a.length, b.length) })
	if found {
		marks[i].kind = max(marks[i].kind, m.kind)
		return marks
	}
	return slices.Insert(marks, i, m)
}

func (l *loop) chooseMarks(j *job, match prefix.Match) (marks []mark) {
	end := len(j.Prompt)
	// Attention alone can be resumed anywhere before a save.
	if l.model.StateBytes > 0 {
		last := match.Length
		open := func(length int) {
			length = j.pastPicture(length)
			if length-last >= leastSaving && length < end-maxTakenBack {
				marks = append(marks, mark{length, prefix.Opening})
				last = length
			}
		}
		firstTurn := 1 + slices.IndexFunc(j.Prompt, j.isStop)
		// A first turn that ends with the prompt says nothing of where an opening does.
		if firstTurn > end-2*maxTakenBack {
			firstTurn = 0
		}
		for _, length := range slices.Sorted(slices.Values(append([]int{match.Common, firstTurn}, j.Marks...))) {
			open(length)
		}
		if j.turn.First() && end-last >= longOpening {
			for _, question := range questionLengths {
				open(end - question)
			}
		}
	}
	for length := match.Length + waypointEvery; length < end-waypointEvery/4; length += waypointEvery {
		if moved := j.pastPicture(length); moved < end-maxTakenBack {
			marks = addMark(marks, mark{moved, prefix.Waypoint})
		}
	}
	// A few tokens take less time to compute again than to save.
	if match.Length < end && end > maxTakenBack {
		marks = append(marks, mark{end, prefix.End})
	}
	return marks
}

// saveMarks keeps the states at the marks that a pass has reached: its checkpoints, and the sequence's present one.
func (l *loop) saveMarks(j *job, checkpoints []model.Checkpoint) {
	reached := len(j.sequence.Tokens())
	for ; len(j.marks) > 0 && j.marks[0].length <= reached; j.marks = j.marks[1:] {
		switch m := j.marks[0]; {
		case m.length == reached:
			l.save(j, m.kind)
		case len(checkpoints) > 0 && len(checkpoints[0].Tokens) == m.length:
			l.saveCheckpoint(j, checkpoints[0], m.kind)
			checkpoints = checkpoints[1:]
		}
	}
}
