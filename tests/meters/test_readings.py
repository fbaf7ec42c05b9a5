from wattflower.meters.readings import MeasurementInterval, Reading, Zone


def test_interpolated_range_is_proportional_to_duration():
    zone = Zone("package-0", "cpu", 1000)
    subinterval = MeasurementInterval("host", 10, 14, (Reading(zone, 80, 500),)).interpolate_range(
        11, 12
    )
    assert (subinterval.seconds, subinterval.readings) == (1, (Reading(zone, 20, 460),))
