package finetune

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// A rule says whether a setting is in range. Errors name the setting by its flag in the heddle command.
type rule struct {
	ok    bool
	flag  string
	value any
	want  string
}

// firstInvalid returns an error for the first rule that is broken.
func firstInvalid(rules ...rule) error {
	for _, r := range rules {
		if !r.ok {
			return fmt.Errorf("%s is %#v, but must be %s", r.flag, r.value, r.want)
		}
	}
	return nil
}

func notNegative(flag string, x float64) rule {
	return rule{x >= 0 && x <= math.MaxFloat32, flag, x, "0 or more"} // false for NaN
}

func positive(flag string, x float64) rule {
	return rule{x > 0 && x <= math.MaxFloat32, flag, x, "above 0"}
}

func oneOf[T any](flag, value string, table map[string]T) rule {
	_, ok := table[value]
	return rule{ok, flag, value, "one of " + strings.Join(slices.Sorted(maps.Keys(table)), ", ")}
}

func autoOnOff(flag, value string) rule {
	return rule{value == "auto" || value == "on" || value == "off", flag, value, "auto, on or off"}
}
