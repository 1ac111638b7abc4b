package score

import (
	"math/big"
	"regexp"
	"strings"

	"golang.org/x/text/width"
)

// sameLastNumber reports whether the last numbers of two texts are equal. In prose "12,5" is two
// numbers, but an answer that is nothing else is one, and the reply is then read in that notation too.
func sameLastNumber(reply, answer string) bool {
	reply, answer = width.Fold.String(reply), width.Fold.String(answer)
	if unsigned := strings.TrimLeft(answer, "-−"); continental.FindString(unsigned) == unsigned && withDecimalPoints(answer) != answer {
		reply, answer = withDecimalPoints(reply), withDecimalPoints(answer)
	}
	return sameNumber(lastNumber(reply), lastNumber(answer))
}

// continental matches a number with a decimal comma or with spaces between thousands, as spreadsheets save it in much of the world.
var continental = regexp.MustCompile(`\d{1,3}(?:\pZ\d{3})+(?:,\d+)?|(?:\d{1,3}(?:\.\d{3})+|\d+),\d+`)

// withDecimalPoints rewrites such numbers, but for those that [number] matches too, as it does 1,250.
func withDecimalPoints(text string) string {
	return continental.ReplaceAllStringFunc(text, func(n string) string {
		if number.FindString(n) == n {
			return n
		}
		return strings.NewReplacer(".", "", ",", ".").Replace(strings.Join(strings.Fields(n), ""))
	})
}

// number matches a decimal, with commas between thousands and an exponent. A hyphen
// straight after a word, a digit or a bracket is no minus sign, as in "3-5" and "COVID-19".
var number = regexp.MustCompile(`((?:^|[^\pL\d)\]])[-−][$€£]?)?((?:\d{1,3}(?:,\d{3})+\b|\d+)(?:\.\d+)?|\B\.\d+)([eE][-+]?\d{1,3}\b)?`)

// lastNumber returns the last number in a text as Go would write it, or "".
func lastNumber(text string) string {
	all := number.FindAllStringSubmatch(text, -1)
	if all == nil {
		return ""
	}
	last := all[len(all)-1]
	digits := strings.ReplaceAll(last[2], ",", "") + last[3]
	if last[1] != "" {
		return "-" + digits
	}
	return digits
}

// sameNumber compares exactly, since a float64 would take two long integers for the same.
func sameNumber(a, b string) bool {
	x, okX := new(big.Rat).SetString(a)
	y, okY := new(big.Rat).SetString(b)
	return okX && okY && x.Cmp(y) == 0
}
