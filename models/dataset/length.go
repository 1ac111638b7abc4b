package dataset

import (
	"fmt"
	"slices"
)

// addRows brings the rows of one record within the length limit, and packs them into out.
func (e *encoder) addRows(rows []Row, plainText bool, out *encoded) {
	hasTargets := false
	for _, row := range rows {
		if len(row.Targets) < 2 || !slices.Contains(row.Targets[1:], true) {
			continue
		}
		hasTargets, row.Targets[0] = true, false
		e.addRow(row, plainText, out)
	}
	switch {
	case hasTargets:
	case out.chat:
		out.drop("having no assistant's turn that is a target; --train-on all would train on every token")
	default:
		out.drop("having no token to predict")
	}
}

func (e *encoder) addRow(row Row, plainText bool, out *encoded) {
	o := e.options
	limit := o.limit(plainText)
	if len(row.IDs) > defaultLength && o.MaxLength == 0 && limit > defaultLength {
		out.change("chats and pairs are no longer cut at 2048 tokens (--max-length 2048 gives the old rows)")
	}
	switch {
	case len(row.IDs) <= limit:
		out.rows = append(out.rows, packRow(row))
	case o.LongRows == "drop":
		out.dropLong(limit, countTargets(row.Targets))
	case plainText && o.LongRows != "cut":
		out.split++
		out.note(fmt.Sprintf("split at --max-length %d", limit))
		out.change("long plain text is now split into several rows (--long-rows cut gives the old rows)")
		for _, piece := range splitText(row.IDs, e.prefix, limit) {
			out.rows = append(out.rows, packRow(piece))
		}
	case !slices.Contains(row.Targets[:limit], true):
		out.dropLongPrompt(limit, countTargets(row.Targets))
	default:
		out.noteCut(limit, countTargets(row.Targets[limit:]))
		out.rows = append(out.rows, packRow(Row{row.IDs[:limit], row.Targets[:limit]}))
	}
}

// dropLong counts a row with so many targets that is left out for passing the limit.
func (e *encoded) dropLong(limit, targets int) {
	e.lost += targets
	e.drop(fmt.Sprintf("passing --max-length %d", limit))
}

// dropLongPrompt is dropLong for a row whose targets all lie past the limit.
func (e *encoded) dropLongPrompt(limit, targets int) {
	e.lost += targets
	e.drop(fmt.Sprintf("having no target within --max-length %d; raise it to keep such rows", limit))
}

// noteCut counts a row that is cut to the limit, and so loses some targets.
func (e *encoded) noteCut(limit, lost int) {
	e.cut++
	e.lost += lost
	e.note(fmt.Sprintf("cut to --max-length %d", limit))
}

// splitText divides a text into consecutive rows of at most limit tokens, in which
// every token but the text's first is a target exactly once. A row's first token is
// never a target, so each later row starts with BOS if the text does, and otherwise
// with the last token of the row before.
func splitText(ids, bos []int32, limit int) (rows []Row) {
	repeatBOS := len(bos) > 0 && len(bos) < limit && hasPrefix(ids, bos)
	for start := 1; start < len(ids); {
		opening := ids[start-1 : start]
		if repeatBOS && start > 1 {
			opening = bos
		}
		end := min(start+limit-len(opening), len(ids))
		rows = append(rows, Row{
			IDs:     slices.Concat(opening, ids[start:end]),
			Targets: append(make([]bool, len(opening)), slices.Repeat([]bool{true}, end-start)...),
		})
		start = end
	}
	return rows
}

func countTargets(targets []bool) (n int) {
	for _, target := range targets {
		if target {
			n++
		}
	}
	return n
}
