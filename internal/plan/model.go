package plan

// Model is a model's sizes, in bytes.
type Model struct {
	// Dense is all weights but the routed experts and the n-gram table.
	Dense int64
	// ExpertBytes has the size of one expert for each layer that has Experts of them.
	ExpertBytes []int64
	Experts     int
	// Table is the n-gram table, or 0.
	Table int64
}

func (m *Model) allExperts() (total int64) {
	for _, bytes := range m.ExpertBytes {
		total += int64(m.Experts) * bytes
	}
	return total
}

// FlashNext estimates a release of Qwen3.8-Flash-Next from the size of all its files together, the size of the n-gram
// table among them, and the number of experts in a layer.
func FlashNext(files, table int64, experts int) Model {
	m := Model{Dense: 3.7e9, Experts: experts, Table: table}
	for range 48 {
		m.ExpertBytes = append(m.ExpertBytes, (files-table-m.Dense)/48/int64(experts))
	}
	return m
}

// Estimate guesses at any other model from the size of its files.
func Estimate(files int64) Model { return Model{Dense: files} }
