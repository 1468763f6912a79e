package model

import (
	"math/bits"
	"slices"
	"testing"

	"strata/internal/engine/device"
)

func TestAShortlistHasTheCommonTokensAndThoseNearRecentOnes(t *testing.T) {
	const vocab, endOfTurn, old, recent = 248320, 248046, 200000, 120000
	text := slices.Concat([]int32{old, recent}, slices.Repeat([]int32{13}, recentTokens-1))
	parts := shortlist(text, vocab)
	for token, want := range map[int]bool{
		0: true, 30000: true, endOfTurn: true, vocab - 1: true, recent: true, recent - 500: true,
		old: false, 150000: false,
	} {
		if got := parts>>(token/device.PartTokens(vocab))&1 == 1; got != want {
			t.Errorf("token %d: got %v", token, got)
		}
	}
	if n := bits.OnesCount64(uint64(parts)); n > device.VocabularyParts/4 {
		t.Errorf("%d parts for a text of two tokens", n)
	}
}
