package device

import "testing"

func TestTextAfterAPictureGoesOnFromItsLongerSide(t *testing.T) {
	pictures := Pictures{}.Append(5, 4, 3).Append(19, 1, 2).Append(21, 2, 1)
	for position, want := range map[int]Coordinates{
		4: {4, 4, 4}, 5: {5, 5, 5}, 8: {5, 5, 8}, 9: {5, 6, 5}, 16: {5, 7, 8}, 17: {9, 9, 9}, 18: {10, 10, 10},
		19: {11, 11, 11}, 20: {11, 12, 11}, 21: {13, 13, 13}, 22: {13, 13, 14}, 23: {15, 15, 15},
	} {
		if got := pictures.Locate(position); got != want {
			t.Errorf("position %d is at %v, want %v", position, got, want)
		}
	}
}
