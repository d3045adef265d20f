package scaling

// The scaler's CloudWatch metrics, at each pass, beside those of package control.
const (
	// MetricWanted is the group's size that the work calls for, even above its ceiling.
	MetricWanted = "WantedHosts"
	// MetricMissing counts the hosts that are wanted and do not serve yet.
	MetricMissing = "MissingHosts"
	// MetricReplaced counts the instances ended for having no live host.
	MetricReplaced = "ReplacedInstances"
	// MetricOverdue counts the leaving hosts that should be empty by now.
	MetricOverdue = "OverdueDrains"
)

func (p Plan) metrics() map[string]float64 {
	metrics := map[string]float64{
		MetricWanted: float64(p.Wanted), MetricMissing: float64(p.Missing), MetricOverdue: float64(p.Overdue), MetricReplaced: 0,
	}
	for _, t := range p.Terminate {
		if t.Reason != Surplus {
			metrics[MetricReplaced]++
		}
	}
	return metrics
}
